"""Prefect's cost: `python -m benchmarks.orchestration [pipelines] [sweep] [embedded] [shards] [s3] [keys] [direct]`."""

import json
import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks.commands import start_server_with_empty_store, time_command
from simyard.runtime.telemetry import disable_telemetry

JOBS = (
    "reacher ou --rho 0.95",
    "reacher traj --delta 8",
    "reacher train --preset quick",
    "garment index --example",
    "garment score --example",
    "driving train",
    "transit design --seconds 10",
    "throughput run --tasks gym/CartPole-v1",
)


def record_spans(arguments):
    """Run a command, and write the start and end time of each computation to spans.json."""
    from simyard.cli import main
    from simyard.tasks.core import task

    spans, run_call = [], task._run_call

    def run_timed_call(call):
        started_s = time.monotonic()
        value = run_call(call)
        spans.append((started_s, time.monotonic()))
        return value

    task._run_call = run_timed_call
    main(arguments)
    Path("spans.json").write_text(json.dumps(spans))


def measure_union_s(spans):
    total_s, covered_until_s = 0.0, 0.0
    for start_s, end_s in sorted(spans):
        total_s, covered_until_s = total_s + max(end_s - max(start_s, covered_until_s), 0), max(covered_until_s, end_s)
    return total_s


def bench_pipelines():
    for job in JOBS:
        with start_server_with_empty_store():
            time_command("simyard reacher eval --preset smoke --data-root warm")
            _, wall_s, peak_mb = time_command(f"benchmarks.orchestration record_spans {job}")
            idle_s = wall_s - measure_union_s(json.loads(Path("spans.json").read_text()))
            result, again_s, _ = time_command(f"simyard {job}")
        first = f"{wall_s:.1f} s, {idle_s:.1f} s of it outside any task, {peak_mb:.0f} MB"
        print(f"{job}: {first}; again {again_s:.1f} s, {result['steps']}", flush=True)


def train_one_step(arguments):
    """Run a command in which every encoder takes a single step, so that a whole sweep's store fills in minutes."""
    from simyard.cli import main
    from simyard.reacher.training import trainer

    def train_encoder(pairs, eval_set, settings, train=trainer.train_encoder, **options):
        subset = pairs.select_first(16)
        return train(subset, eval_set, settings.model_copy(update={"epochs": 1, "batch_size": 16}), **options)

    trainer.train_encoder = train_encoder
    main(arguments)


def bench_sweep():
    with start_server_with_empty_store():
        time_command("benchmarks.orchestration train_one_step reacher sweep --n-eval 100")
        for server in ("a server", "no server"):
            for _ in range(3):
                result, wall_s, peak_mb = time_command("simyard reacher sweep --n-eval 100")
                print(f"the sweep again, with {server}: {wall_s:.1f} s, {peak_mb:.0f} MB, {result['steps']}")
            os.environ.pop("PREFECT_API_URL", None)


def bench_embedded():
    plain = "from simyard.flows.reacher import *; reacher_eval(EvalConfig(n_eval=200))"
    commands = {
        "no": ["-m", "simyard", "reacher", "eval", "--preset", "smoke"],
        "simyard's embedded": ["-m", "simyard", "run", "simyard.flows.reacher:reacher_eval", "--n-eval", "200"],
        "Prefect's own": ["-c", plain],
    }
    with tempfile.TemporaryDirectory() as scratch:
        for name, command in {"filling the store": commands["no"], **commands}.items():
            variables = os.environ | {"PREFECT_HOME": f"{scratch}/{name} home", "SIMYARD_STORE": f"{scratch}/store"}
            variables["PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS"] = "120"
            seconds = []
            for _ in range(4 if name in commands else 1):
                started_s = time.monotonic()
                subprocess.run([sys.executable, *command], cwd=scratch, env=variables, capture_output=True, check=True)
                seconds.append(time.monotonic() - started_s)
            if name in commands:
                print(
                    f"a cached flow with {name} server: {seconds[0]:.1f} s at first, then {median(seconds[1:]):.1f} s"
                )


def bench_shards():
    with start_server_with_empty_store():
        for count in (100, 1000, 1000, 1000, 1000):
            result, wall_s, peak_mb = time_command(f"tests.faults.shards --count {count}")
            print(f"{count} shards: {wall_s:.1f} s, {peak_mb:.0f} MB, {result['steps']}")


def bench_s3(latency_s=0.05, count=1000):
    """Rerun cached shards on moto's S3 server, with a delay before each request."""
    import boto3
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    application, requests = DomainDispatcherApplication(create_backend_app), Counter()

    def handle_request(environment, start_response):
        requests["manifest" if environment["PATH_INFO"].endswith("manifest.json") else "other"] += 1
        time.sleep(latency_s)
        return application(environment, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, handle_request, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ.update(AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test", AWS_DEFAULT_REGION="us-east-1")
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.port}")
    client = boto3.client("s3")
    client.create_bucket(Bucket="benchmark")
    with start_server_with_empty_store():
        time_command(f"tests.faults.shards --count {count}")
        with ThreadPoolExecutor(32) as executor:
            paths = [path for path in Path("store").rglob("*") if path.is_file()]
            list(executor.map(lambda path: client.upload_file(str(path), "benchmark", str(path)), paths))
        requests.clear()
        result, wall_s, _ = time_command(f"tests.faults.shards --count {count} --store s3://benchmark/store")
    print(f"{count} shards on S3: {wall_s:.1f} s, {result['steps']}, requests {dict(requests)}")


def fingerprint_steps(arguments):
    """Print the CPU time of fingerprinting every step of one subject in a new process."""
    from importlib import import_module

    from simyard.store import Recipe
    from simyard.tasks.core.step import Step

    steps = [value for value in vars(import_module(arguments[0])).values() if isinstance(value, Step)]
    started_s = time.process_time()
    for step in steps:
        Recipe.of(step.step_name, {}, source=step.function)
    print(json.dumps({"steps": len(steps), "cpu_s": round(time.process_time() - started_s, 3)}))


def bench_keys():
    for module in ("reacher", "garment", "driving", "transit.training"):
        with tempfile.TemporaryDirectory() as cache_directory:
            os.environ["XDG_CACHE_HOME"] = cache_directory
            first, later = (
                time_command(f"benchmarks.orchestration fingerprint_steps simyard.tasks.{module}")[0] for _ in "12"
            )
            del os.environ["XDG_CACHE_HOME"]
        print(f"{module}: {first} with no cached summaries, then {later}")


def bench_direct():
    for command in ("--help", "transit design --help", "store ls", "doctor"):
        seconds = []
        for _ in range(5):
            started_s = time.monotonic()
            subprocess.run([sys.executable, "-m", "simyard", *command.split()], capture_output=True)
            seconds.append(time.monotonic() - started_s)
        print(f"simyard {command}: {median(seconds):.2f} s")


if __name__ == "__main__":
    disable_telemetry()
    if sys.argv[1:2] in (["record_spans"], ["train_one_step"], ["fingerprint_steps"]):
        globals()[sys.argv[1]](sys.argv[2:])
    else:
        for part in sys.argv[1:] or ["pipelines", "sweep", "embedded", "shards", "s3", "keys", "direct"]:
            globals()[f"bench_{part}"]()
