"""The cost of `garment generate` and of single reward calls: `python -m benchmarks.garment_datasets NAME...`.

The names are `overhead`, `memory` and `singles`. It requires SIMYARD_REFERENCE_DATA.
"""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

from benchmarks.garment import DATA
from benchmarks.garment_published import drape_text, read_published_patterns
from benchmarks.garment_rewards import DATA_FLAGS, SMALL_SAMPLE_ID, generate_small_patterns, run_command
from benchmarks.interfaces.garment import run_reward_server
from simyard.cli.prefect_server import start_server
from simyard.garment.rewards.adapters.verl_reward import compute_score
from simyard.garment.rewards.grpo import GarmentReward
from simyard.runtime.telemetry import disable_telemetry
from tests.garment.support import make_tube


def run_generate(scratch: Path, texts: list[str], *flags: object) -> None:
    (specs := scratch / f"specs_{len(texts)}").mkdir()
    for index, text in enumerate(texts):
        (specs / f"p{index}_specification.json").write_text(text)
    with start_server("127.0.0.1", 0, embedded=True) as (url, ready), patch.dict(os.environ, PREFECT_API_URL=url):
        ready()
        arguments = "--specs", specs, "--bodies", DATA / "bodies", "--out", f"out_{len(texts)}", "--workers", 1, *flags
        result, cost = run_command(scratch, "generate", *arguments)
    print(f"{result['patterns']:,} patterns, {result['samples']:,} pass: {cost}", flush=True)


def bench_overhead(scratch: Path) -> None:
    texts = list(read_published_patterns().values())[:100]
    drape_text(texts[0])
    with ThreadPoolExecutor(1) as executor:  # Both run at once, and so meet the same load.
        command, started_s = executor.submit(run_generate, scratch, texts), time.thread_time()
        for text in texts:
            drape_text(text)
        print(f"the solver alone: {time.thread_time() - started_s:.1f} s of CPU")
        command.result()


def bench_memory(scratch: Path) -> None:
    """All but one pattern lie below the body, so that they are meshed and written, but not simulated."""
    for count in (1000, 10_000):
        texts = [make_tube(76, 100, 110), *(make_tube(20 + index / 1e4, -10, 0) for index in range(count - 1))]
        run_generate(scratch, texts, "--quality", "coarse")


def bench_singles(scratch: Path) -> None:
    """Alternate one batch and 256 concurrent calls of verl's function, on new patterns each time."""
    with (
        run_reward_server(scratch, *DATA_FLAGS, "--quality", "coarse") as (url, _),
        ThreadPoolExecutor(256) as executor,
    ):
        methods = {
            "one batch": lambda texts: GarmentReward(url)(completions=texts, sample_id=[SMALL_SAMPLE_ID] * len(texts)),
            "single calls": lambda texts: list(
                executor.map(lambda text: compute_score("", text, SMALL_SAMPLE_ID, server=url), texts)
            ),
        }
        methods["one batch"](generate_small_patterns(8))
        for number, name in enumerate([*methods, *reversed(methods)], 1):
            texts, started_s = generate_small_patterns(256, 256 * number), time.perf_counter()
            methods[name](texts)
            print(f"{name}: {time.perf_counter() - started_s:.1f} s", flush=True)


if __name__ == "__main__":
    disable_telemetry()
    for part in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as directory:
            globals()[f"bench_{part}"](Path(directory))
