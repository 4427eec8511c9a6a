"""Dry runs and store queries, as whole commands: `python -m benchmarks.queries [--snakemake PROGRAM] [--weed PROGRAM]`.

The dry run plans the training graph of the default sweep (train, validate, report, tabulate) on an empty store.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import fsspec

from simyard.reacher.config import SweepConfig
from simyard.store import Recipe, Store
from simyard.store.provenance import collect_provenance
from tests.servers import TcpProxy, run_seaweedfs

ARTIFACT_COUNT = 10_000
S3_LATENCY_S = 0.05
SIMYARD = [sys.executable, "-m", "simyard"]
SNAKEFILE = """
rule table:
    input: expand("{{kind}}/{{run}}", kind=["validation", "report"], run=range({run_count}))
rule derive:
    input: "encoder/{{run}}"
    output: "{{kind,validation|report}}/{{run}}"
    shell: "touch {{output}}"
rule train:
    output: "encoder/{{run}}"
    shell: "touch {{output}}"
"""
FLOW = """
from simyard.config import FlowConfig
from simyard.tasks import Outcome, pipeline, step

@step
def train(work, run): ...

@step
def derive(work, encoder, kind): ...

@step
def table(work, parts): ...

@pipeline()
def sweep(config: FlowConfig):
    encoders = train.map(range({run_count}))
    return Outcome(table([*derive.map(encoders, "validation"), *derive.map(encoders, "report")]))
"""


def measure_command(label, command, directory, run_count=3):
    """Print the lowest CPU and wall time of several runs."""
    times_s = []
    for _ in range(run_count):
        started_cpu_s, started_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.monotonic()
        subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        times_s.append(
            (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - started_cpu_s, time.monotonic() - started_s)
        )
    print("{}: {:.2f} s CPU, {:.2f} s wall".format(label, *map(min, zip(*times_s, strict=True))), flush=True)


def fill_store(store):
    """Create artifacts of ten steps, in chains of ten, and return the key of the last."""
    provenance, artifact = collect_provenance(Path()), None
    with patch("os.fsync", lambda _: None):
        for index in range(ARTIFACT_COUNT):
            settings = {"seed": index, "rate": 0.1, "input": artifact.cache_identity() if index % 10 else None}
            inputs = [f"{artifact.manifest.recipe.step}/{artifact.key}"] if index % 10 else []
            artifact = store.create(
                Recipe(step=f"bench.step{index % 10}", source="", settings=settings, versions={}),
                lambda work, index=index: {"score": index + (work.folder / "data.bin").write_bytes(bytes(100))},
                provenance=provenance.model_copy(update={"inputs": inputs}),
            )
    return artifact.key


def measure_queries(store_url, key, directory):
    """The first `ls` has no cached summaries."""
    print(store_url)
    measure_command("first store ls", [*SIMYARD, "store", "ls", "--store", store_url], directory, run_count=1)
    for query in (["ls"], ["ls", "--limit", "50"], ["du"], ["lineage", key]):
        measure_command(f"store {' '.join(query)}", [*SIMYARD, "store", *query, "--store", store_url], directory)


def measure_s3_queries(weed, key, directory):
    """Copy the local store to SeaweedFS, and query it through a proxy that delays each request."""
    os.environ.update(AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test-secret", AWS_DEFAULT_REGION="us-east-1")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    (weed_directory := Path(directory, "weed")).mkdir()
    with run_seaweedfs(weed, weed_directory) as url, TcpProxy(url, S3_LATENCY_S) as proxy:
        s3 = fsspec.filesystem("s3", endpoint_url=url)
        s3.mkdir("store")
        paths = [path for path in Path(directory, "store").rglob("*") if path.is_file()]
        s3.pipe({str(path.relative_to(directory)): path.read_bytes() for path in paths}, batch_size=16)
        os.environ["AWS_ENDPOINT_URL"] = proxy.url
        measure_queries("s3://store", key, directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snakemake", help="The peer's executable.")
    parser.add_argument("--weed", type=os.path.abspath, help="SeaweedFS's executable, to time the queries on S3 too.")
    arguments, config = parser.parse_args(), SweepConfig()
    run_count = (len(config.rhos) + len(config.deltas)) * len(config.lambs) * len(config.seeds)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["SIMYARD_STORE"] = f"{directory}/store"
        Path(directory, "graph.py").write_text(FLOW.format(run_count=run_count))
        Path(directory, "Snakefile").write_text(SNAKEFILE.format(run_count=run_count))
        measure_command(
            "import Prefect's Flow and Task",
            [sys.executable, "-c", "import gc; gc.disable(); from prefect import Flow, Task; gc.freeze()"],
            directory,
        )
        measure_command(f"dry run, {3 * run_count + 1} steps", [*SIMYARD, "run", "graph.py", "--dry-run"], directory)
        if arguments.snakemake:
            measure_command("snakemake --dry-run", [arguments.snakemake, "--dry-run"], directory)
        key = fill_store(Store(os.environ["SIMYARD_STORE"]))
        os.environ["XDG_CACHE_HOME"] = f"{directory}/cache"
        measure_queries(os.environ["SIMYARD_STORE"], key, directory)
        if arguments.weed:
            measure_s3_queries(arguments.weed, key, directory)


if __name__ == "__main__":
    main()
