"""The garment reward: its chamfer beside pykdtree and SciPy, its signal, its index, its flow and its server.

    python -m benchmarks.garment_rewards [chamfer] [signal] [index] [batch] [many] [overhead] [load]

Needs SIMYARD_REFERENCE_DATA, and `chamfer` needs `pip install pykdtree`. Set OMP_NUM_THREADS=1.
"""

import gc
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import patch

import httpx
import numpy as np
import yaml
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from benchmarks.garment import DATA, iterate_references, time_drape
from benchmarks.interfaces.garment import run_reward_server
from benchmarks.timing import FunctionWorkload, measure_median_rate
from simyard.cli.prefect_server import start_server
from simyard.garment.config import RewardConfig
from simyard.garment.drape.queries import find_closest_points
from simyard.garment.geometry.arrays import Surface, compute_norms
from simyard.garment.geometry.chamfer import compute_surface_chamfer, compute_vertex_chamfer
from simyard.garment.meshfiles import read_surface
from simyard.garment.rewards.client import RewardClient
from simyard.garment.rewards.ground_truth.index import GroundTruthIndex, open_index
from simyard.garment.rewards.ground_truth.indexing import get_partition_index
from simyard.garment.rewards.ground_truth.meshes import get_sample_version
from simyard.garment.rewards.ground_truth.partitions import list_partitions
from simyard.garment.rewards.items import parse_item, read_items
from simyard.garment.rewards.samples import stretched
from simyard.garment.rewards.scoring.cache import CacheKeys
from simyard.garment.rewards.scoring.resolver import SampleResolver, list_requests
from simyard.garment.rewards.scoring.worker import Evaluator, WorkItem
from simyard.runtime.children import Child
from simyard.runtime.telemetry import disable_telemetry
from simyard.store import Store

DATA_FLAGS = ["--gcd-root", DATA / "gcd", "--bodies", DATA / "bodies"]
SMALL_SAMPLE_ID = "rand_K8EDJXJV7I"
BATCH_COUNT, SAMPLES_PER_PARTITION = 20, 3_000
STRETCH_FACTORS = (1, 1.05, 1.1, 1.2)


def measure_median_ms(function: Callable[..., float], *arguments: Any) -> tuple[float, float]:
    return 1e3 / measure_median_rate(FunctionWorkload(lambda: function(*arguments)), 0.5), function(*arguments)


def bench_chamfer(_: Path) -> None:
    from pykdtree.kdtree import KDTree as PykdTree

    def create_tree_chamfer(tree: Any) -> Callable[[Surface, Surface], float]:
        return lambda a, b: sum(tree(q.vertices).query(p.vertices)[0].mean() for p, q in ((a, b), (b, a)))

    def compute_warp_chamfer(a: Surface, b: Surface) -> float:
        found = [(p.vertices, q.vertices, *find_closest_points(p.vertices, q)) for p, q in ((a, b), (b, a))]
        return sum(compute_norms(np.einsum("nk,nkd->nd", w, to[corners]) - at).mean() for at, to, corners, w in found)

    def compute_brute_force_chamfer(a: Surface, b: Surface) -> float:
        pairs = ((a.vertices, b.vertices), (b.vertices, a.vertices))
        return sum(
            np.concatenate([cdist(rows, q).min(axis=1) for rows in np.array_split(p, 50)]).mean() for p, q in pairs
        )

    dress = next(iterate_references("gcd/*/*/rand_SBR2ZDPXP6")).truth
    others = {
        "another dress": next(iterate_references("failed_drapes/dress_pencil")).truth,
        "the same dress, stiffer": read_surface(DATA / "variants/rand_SBR2ZDPXP6_bending500_sim.ply"),
        "a top": next(iterate_references("gcd/*/*/rand_O93PNT6K6I")).truth,
    }
    methods = {
        "vertex": compute_vertex_chamfer,
        "pykdtree": create_tree_chamfer(PykdTree),
        "SciPy": create_tree_chamfer(KDTree),
    }
    methods |= {"surface": compute_surface_chamfer, "Warp": compute_warp_chamfer}
    for name, other in others.items():
        timings = {method: measure_median_ms(function, dress, other) for method, function in methods.items()}
        print(f"a dress of {len(dress.vertices):,} vertices against {name} of {len(other.vertices):,}:")
        print("  " + ", ".join(f"{method} {ms:.1f} ms" for method, (ms, _) in timings.items()))
        error_cm = abs(timings["vertex"][1] - compute_brute_force_chamfer(dress, other))
        print(f"  vertex chamfer is {error_cm:.1e} cm from brute force")


def create_reference_scorer(scratch: Path) -> tuple[Callable[..., dict[str, Any]], dict[str, str]]:
    """Return a function that scores a pattern against a reference drape, and each usable reference's own pattern."""
    for directory in ("gcd", "gcd_published"):
        shutil.copytree(DATA / directory, scratch / "gcd" / ("published" * (directory != "gcd")), dirs_exist_ok=True)
    bodies, store = scratch / "gcd/published/bodies", Store(scratch / "store")
    for path in [*(DATA / "bodies").glob("mean_all*"), DATA / "bodies" / "ggg_body_segmentation.json"]:
        bodies.chmod(0o755)
        shutil.copy(path, bodies)
    index, evaluator = open_index(store, str(scratch / "gcd")), Evaluator(store.url)

    def score_pattern(text: str, sample_id: str, **settings: str) -> dict[str, Any]:
        config = RewardConfig(bodies=bodies, **settings)
        items = SampleResolver(config, index, "cpu").resolve_items(
            [parse_item({"spec_json": text, "sample_id": sample_id})]
        )
        evaluations = {request: evaluator.evaluate(WorkItem(request)).evaluation for request in list_requests(items)}
        return items[0].format_result(evaluations, config)

    references = [*iterate_references("gcd/*/*/*"), *iterate_references("gcd_published/*/*")]
    texts = {f"{entry.directory.parent.name}/{entry.name}": entry.spec.read_text() for entry in references}
    return score_pattern, {name: text for name, text in texts.items() if score_pattern(text, name)["tier"] != "error"}


def bench_signal(scratch: Path) -> None:
    """Measure the reward on GarmentCode's eight default-body drapes, and on published samples with a known body."""
    score_pattern, garments = create_reference_scorer(scratch)

    def compute_reward(text: str, sample_id: str, **settings: str) -> float:
        return score_pattern(text, sample_id, **settings)["reward"]

    for settings in ({}, {"metric": "vertex"}, {"quality": "coarse"}):
        rows = []
        for name, text in garments.items():
            others = [
                compute_reward(text, other, **settings) for other in garments if other != name and "default" in other
            ]
            rows.append(
                [*(compute_reward(stretched(text, by), name, **settings) for by in STRETCH_FACTORS), max(others)]
            )
            print(f"  {name:30}", *(f"{value:.3f}" for value in rows[-1]))
        steps = np.diff(np.array(rows)[:, :-1], axis=1)
        print(
            f"{settings or 'defaults'}: medians at {STRETCH_FACTORS} and for the nearest other design:",
            np.median(rows, 0),
        )
        print(f"  {(steps < 0).sum()} of {steps.size} steps lower the reward, and {(steps > 0).sum()} raise it")


def run_command(scratch: Path, *arguments: Any) -> tuple[dict[str, Any], str]:
    """Return a command's result, and a description of its time and peak memory."""
    command = [sys.executable, "-m", "simyard", "garment", *map(str, arguments), "--store", scratch / "store", "--json"]
    started_s = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=scratch) as process:
        result, usage = json.load(process.stdout), os.wait4(process.pid, 0)[2]
    times = f"{time.monotonic() - started_s:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU)"
    return result, f"{times}, {usage.ru_maxrss / 1024:.0f} MB, steps {result['steps']}"


def write_batch(root: Path, number: int) -> None:
    """Write a batch of renamed published samples, with statistics for each and distinct random bodies."""
    source = next(iterate_references("gcd_published/*/*"))
    mesh, measured = root.with_name(f"{number}.ply"), source.directory / f"{source.name}_body_measurements.yaml"
    shutil.copyfile(source.directory / f"{source.name}_sim.ply", mesh)
    names, text = [f"rand_{number:02}{row:08}" for row in range(SAMPLES_PER_PARTITION)], measured.read_text()
    properties = yaml.safe_load((DATA / "sim_props/mid_bending.yaml").read_text())
    properties["sim"]["stats"] = {key: dict.fromkeys(names, 1.5) for key in ("sim_time", "spf", "fin_frame", "a", "b")}
    properties_text = yaml.dump(properties, Dumper=yaml.CSafeDumper, sort_keys=False)
    for body_directory in ("default_body", "random_body"):
        partition = root / f"garments_5000_{number}" / body_directory
        for name in names:
            (directory := partition / ("data" * (number % 2)) / name).mkdir(parents=True)
            (directory / f"{name}_sim.ply").hardlink_to(mesh)
            body = "mean_all" if body_directory == "default_body" else f"{name[5:]}_apart"
            (directory / f"{name}_body_measurements.yaml").write_text(text.replace(source.body.name, body))
        (partition / f"dataset_properties_{body_directory}.yaml").write_text(properties_text)


def bench_index(scratch: Path) -> None:
    root = scratch / "gcd"
    write_batch(root, 0)
    open_index(Store(scratch / "warm-up"), str(DATA / "gcd"))
    started_s = time.process_time()
    open_index(Store(scratch / "one-batch"), str(root))
    print(f"one batch: {time.process_time() - started_s:.2f} s of CPU")
    for number in range(1, BATCH_COUNT):
        write_batch(root, number)
    for name in ("first", "again", "with a batch added"):
        if "added" in name:
            write_batch(root, BATCH_COUNT)
        result, cost = run_command(scratch, "index", "--gcd-root", root)
        print(f"{name}: {result['samples']:,} samples, {cost}")
    started_s = time.monotonic()
    partitions = list_partitions(str(root))
    listed_s = time.monotonic()
    GroundTruthIndex(get_partition_index(Store(scratch / "store"), partition) for partition in partitions)
    print(f"listing the tree takes {listed_s - started_s:.2f} s, and loading {time.monotonic() - listed_s:.2f} s")


def generate_small_patterns(count: int, start: int = 0) -> list[str]:
    """Return `count` specifications of a small top, each in a different size."""
    text = next(iterate_references(f"gcd/*/*/{SMALL_SAMPLE_ID}")).spec.read_text()
    return [stretched(text, 1 - number * 1e-6) for number in range(start, start + count)]


def write_specs(scratch: Path, texts: list[str]) -> None:
    with (scratch / "specs.jsonl").open("w") as file:
        file.writelines(json.dumps({"spec_json": text, "sample_id": SMALL_SAMPLE_ID}) + "\n" for text in texts)


def run_score_command(scratch: Path, texts: list[str], name: str, *flags: Any) -> None:
    write_specs(scratch, texts)
    result, cost = run_command(scratch, "score", "--specs", "specs.jsonl", *DATA_FLAGS, "--quality", "coarse", *flags)
    print(f"{name}: {result['patterns']:,} patterns, {result['draped']:,} draped, {result['tiers']}, {cost}")


def bench_batch(scratch: Path) -> None:
    texts = generate_small_patterns(1000)
    with start_server("127.0.0.1", 0, embedded=True) as (url, ready), patch.dict(os.environ, PREFECT_API_URL=url):
        ready()
        run_score_command(scratch, texts, "first")
        run_score_command(scratch, texts, "again")
        run_score_command(scratch, texts, "another cap", "--chamfer-max", 0.02)
        run_score_command(scratch, generate_small_patterns(10, 1000) + texts, "ten more")


def bench_many(scratch: Path) -> None:
    """Drape one pattern and store its evaluation under the keys of 9,999 others, to time a cached rerun."""
    texts, store, keys = generate_small_patterns(10_000), Store(scratch / "store"), CacheKeys.from_code()
    write_specs(scratch, texts)
    config = RewardConfig(bodies=DATA / "bodies", quality="coarse")
    resolver = SampleResolver(config, open_index(store, str(DATA / "gcd")), "cpu")
    first, *others = list_requests(resolver.resolve_items(read_items(scratch / "specs.jsonl")))
    distance = Evaluator(store.url).evaluate(WorkItem(first)).new_artifacts[-1]
    for request in others:
        store.create(keys.build_distance_recipe(request, get_sample_version(request.truth)), lambda _: distance.result)
    with start_server("127.0.0.1", 0, embedded=True) as (url, ready), patch.dict(os.environ, PREFECT_API_URL=url):
        ready()
        for name in ("with a new report", "again", "again", "again"):
            run_score_command(scratch, texts, name)


def bench_overhead(scratch: Path) -> None:
    """Alternate the solver and the server, so that both see the same noise. The first round is a warm-up."""
    garments, solver_s, served_s = list(iterate_references("gcd/*/*/*")), [], []
    for quality in ("full", "coarse"):
        with (
            run_reward_server(scratch, *DATA_FLAGS, "--workers", 1, "--quality", quality) as (url, _),
            httpx.Client(timeout=600) as http,
        ):
            for spaces in range(4):
                solver_s.append(0.0), served_s.append(0.0)
                for garment in garments:
                    item = {"spec_json": garment.spec.read_text() + " " * spaces, "sample_id": garment.name}
                    solver_s[-1] += time_drape(garment.spec, garment.body, quality)[1]
                    started_s = time.monotonic()
                    assert http.post(f"{url}/simulate", json=item).json()["tier"] != "error"
                    served_s[-1] += time.monotonic() - started_s
        solver, served = sum(solver_s[-3:]), sum(served_s[-3:])
        each_ms = 1e3 * (served - solver) / (3 * len(garments))
        print(f"{quality}: solver {solver:.2f} s, server {served:.2f} s: {served / solver - 1:+.1%}, {each_ms:.0f} ms")


def watch_health(url: str) -> list[float]:
    """Poll /health until the server has been busy and stays idle. Run this in a separate process."""
    seconds, busy_s = [], float("inf")
    gc.freeze()  # This process's own pauses would be counted.
    with httpx.Client() as http:
        http.get(f"{url}/health")
        while time.monotonic() < busy_s + 3:
            started_s = time.monotonic()
            queued = http.get(f"{url}/health").json()["queued"]
            seconds.append(time.monotonic() - started_s)
            busy_s = started_s if queued else busy_s
            time.sleep(0.02)
    return seconds


def measure_resident_mb(pid: int) -> list[int]:
    """Return the resident memory [MB] of process `pid`, and then of each of its children."""
    children = [child for task in Path(f"/proc/{pid}/task").glob("*/children") for child in task.read_text().split()]
    pages = [int(Path(f"/proc/{entry}/statm").read_text().split()[1]) for entry in (pid, *children)]
    return [count * os.sysconf("SC_PAGE_SIZE") // 2**20 for count in pages]


def bench_load(scratch: Path) -> None:
    texts = generate_small_patterns(600)

    def send_request(url: str, number: int) -> int:
        """Return how many items were accepted."""
        generator = random.Random(number)
        text = generator.choice(texts)
        spec = [text, text, text, text[:-9], '{"pattern": 1}', "", text.replace('"edge": 0', '"edge": 99')]
        items = [
            (generator.choice(spec), generator.choice([SMALL_SAMPLE_ID, SMALL_SAMPLE_ID, f"../{number}"]))
            for _ in range(generator.randint(1, 4))
        ]
        if number % 5 == 0:
            refused = http.post(
                url + generator.choice(["/simulate", "/simulate_batch"]), content=generator.choice(["{", "3", ""])
            )
            assert refused.status_code == 400 and refused.json()["error"]
            return 0
        if number % 2:
            found = client.score_batch(items)
        else:
            items = items[:1]
            found = [http.post(f"{url}/simulate", json={"spec_json": items[0][0], "sample_id": items[0][1]}).json()]
        assert [result["sample_id"] for result in found] == [name for _, name in items]
        assert all(result["sim_ok"] == (sent == text) for result, (sent, _) in zip(found, items, strict=True))
        return len(items)

    def print_health_latency(name: str) -> None:
        ms = 1e3 * np.array(watcher.receive())
        print(f"/health {name}: median {np.median(ms):.1f} ms, slowest of {len(ms):,} {ms.max():.0f} ms")

    with (
        run_reward_server(scratch, *DATA_FLAGS, "--quality", "coarse") as (url, pid),
        httpx.Client(timeout=600) as http,
        Child() as watcher,
    ):
        client, accepted, watch = RewardClient(url), 0, "benchmarks.garment_rewards:watch_health"
        watcher.call("benchmarks.garment_rewards:generate_small_patterns", 0)
        watcher.send(watch, url)
        with ThreadPoolExecutor(16) as clients:
            for number, count in enumerate(clients.map(send_request, [url] * 1000, range(1000)), 1):
                accepted += count
                if number % 200 == 0:
                    print(f"after {number:,} requests, the server and its workers hold {measure_resident_mb(pid)} MB")
        print_health_latency("under 16 clients")
        print(f"{accepted:,} items were accepted, and the server counts {client.health()}")

        largest = max(DATA.glob("patterns/*.json"), key=lambda path: path.stat().st_size).read_text()
        batches = [[(largest[:-1] + f"{k} {n}", SMALL_SAMPLE_ID) for n in range(1024)] for k in range(4)]
        for _ in range(3):
            watcher.send(watch, url)
            with ThreadPoolExecutor(4) as clients:
                assert [len(found) for found in clients.map(client.score_batch, batches)] == [1024] * 4
            print_health_latency(f"while four batches of 1,024 texts of {len(largest):,} bytes arrive at once")
            print(f"then they hold {measure_resident_mb(pid)} MB")


if __name__ == "__main__":
    disable_telemetry()
    for name in sys.argv[1:] or ("chamfer", "signal", "index", "batch", "many", "overhead", "load"):
        with tempfile.TemporaryDirectory() as directory:
            globals()[f"bench_{name}"](Path(directory))
