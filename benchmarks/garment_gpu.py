"""Compare a GPU's drapes with the CPU's, and time it from pattern text to reward, through the reward server's scorer.

    python -m benchmarks.garment_gpu [COUNT]

The published patterns are scored against their own CPU drapes. It requires SIMYARD_REFERENCE_DATA, and no Prefect.
SIMYARD_BENCHMARK_DEVICE replaces `cuda:0`.
"""

import os
import sys
import tempfile
import time
from itertools import batched
from pathlib import Path

import numpy as np

from benchmarks.garment import DATA, load_standard_body
from benchmarks.garment_published import read_published_patterns
from simyard.garment.config import RewardConfig, SimProps
from simyard.garment.drape import Job
from simyard.garment.many import drape_many
from simyard.garment.meshfiles import encode_ply
from simyard.garment.pattern import parse_pattern
from simyard.garment.rewards.ground_truth.meshes import GroundTruthRef
from simyard.garment.rewards.items import PatternText
from simyard.garment.rewards.scoring.requests import BodyFile, DrapeSetup, EvaluationRequest
from simyard.garment.rewards.scoring.scorer import Scorer
from simyard.garment.rewards.scoring.worker import WorkItem
from simyard.garment.workers import Gpu, get_default_worker_count
from simyard.runtime.devices import get_core_count, list_gpus
from simyard.store import Store
from simyard.store.digests import hash_bytes

DEVICE = os.environ.get("SIMYARD_BENCHMARK_DEVICE", "cuda:0")
GROUP_SIZE, MAX_GROUP_COUNT = 8, 12


def write_cpu_drapes(texts: dict[str, str], directory: Path) -> dict[str, bool]:
    """Write each pattern's CPU drape as `<name>.ply`, and return its verdict."""
    jobs = (Job(parse_pattern(text), load_standard_body("mean_all")) for text in texts.values())
    verdicts, started_s = {}, time.perf_counter()
    for name, drape in zip(texts, drape_many(jobs), strict=True):
        (directory / f"{name}.ply").write_bytes(encode_ply(drape.surface, np.zeros((drape.mesh.vertex_count, 2))))
        verdicts[name] = drape.sim_ok
    rate = len(texts) / (time.perf_counter() - started_s)
    print(f"{get_core_count()} CPU cores: {rate:.1f} patterns/s; {sum(verdicts.values())} of {len(texts)} pass")
    return verdicts


def build_requests(texts: dict[str, str], truth_directory: Path) -> list[EvaluationRequest]:
    paths = DATA / "bodies/mean_all.obj", DATA / "bodies/ggg_body_segmentation.json"
    mesh, labels = (BodyFile(path, hash_bytes(path.read_bytes())) for path in paths)
    setup = DrapeSetup(mesh, labels, load_standard_body("mean_all").measurements, SimProps(), "full", DEVICE)
    return [
        EvaluationRequest(
            PatternText(hash_bytes(text.encode()), text.encode()),
            setup,
            GroundTruthRef(str(truth_directory), f"{name}.ply"),
        )
        for name, text in texts.items()
    ]


def bench_device(texts: dict[str, str], directory: Path) -> None:
    verdicts, requests = write_cpu_drapes(texts, directory), build_requests(texts, directory)
    scorer = Scorer(RewardConfig(), Store(str(directory / "store")))
    with scorer.start_workers(worker_count := get_default_worker_count(1), [Gpu(DEVICE)]) as pool:

        def evaluate_uncached(batch):
            started_s = time.perf_counter()
            futures = [pool.submit(WorkItem(request, force_drape=True, force_distance=True)) for request in batch]
            return [future.result() for future in futures], time.perf_counter() - started_s

        pool.wait_until_ready()
        first_results, _ = evaluate_uncached(requests[: 2 * worker_count])  # Each worker reads the body.
        results, seconds = evaluate_uncached(requests)
        groups = list(batched(requests, GROUP_SIZE))[:MAX_GROUP_COUNT]
        group_seconds = [evaluate_uncached(group)[1] for group in groups]

    print(f"{DEVICE}, {worker_count} workers: {len(results) / seconds:.1f} patterns/s")
    print(f"groups of {GROUP_SIZE}: median {np.median(group_seconds):.2f} s, slowest {max(group_seconds):.2f} s")
    differing = {name: result for name, result in zip(texts, results, strict=True) if result.sim_ok != verdicts[name]}
    print(f"{len(results) - len(differing)} of {len(results)} verdicts equal the CPU's")
    for name, result in differing.items():
        print(f"  {name}: {result.reason or 'fails only on the CPU'}")
    percentiles = np.percentile([result.chamfer_cm for result in results if result.sim_ok], [50, 95, 100])
    print("distance to the CPU's drapes: median {:.2f} cm, 95% {:.2f} cm, worst {:.2f} cm".format(*percentiles))
    repeated_count = sum(a.chamfer_cm == b.chamfer_cm for a, b in zip(first_results, results, strict=False))
    print(f"{repeated_count} of {len(first_results)} repeat exactly")


if __name__ == "__main__":
    print(*(gpu.kind for gpu in list_gpus()))
    max_count = int(sys.argv[1]) if len(sys.argv) > 1 else None
    with tempfile.TemporaryDirectory() as temporary_directory:
        bench_device(dict(list(read_published_patterns().items())[:max_count]), Path(temporary_directory))
