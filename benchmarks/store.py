"""The cost of creating and looking up many small artifacts in a local store: `python -m benchmarks.store`."""

import tempfile
import time
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

from simyard.store import Recipe, Store

ARTIFACT_COUNT = 1000


@contextmanager
def measure_time(label):
    started_cpu_s, started_s = time.process_time(), time.monotonic()
    yield
    print(f"{label}: {time.process_time() - started_cpu_s:.2f} s CPU, {time.monotonic() - started_s:.2f} s wall")


def write_small_file(work):
    (work.folder / "data.bin").write_bytes(bytes(1000))
    return {"value": 1.5}


def main():
    recipes = [Recipe.of("bench.small", {"index": index}, source="") for index in range(ARTIFACT_COUNT)]
    for variant in ("without fsync", "keep", "default"):
        with tempfile.TemporaryDirectory() as directory:
            store = Store(directory)
            disable_fsync = patch("os.fsync", lambda _: None) if variant == "without fsync" else nullcontext()
            with disable_fsync, measure_time(f"create {ARTIFACT_COUNT}, {variant}"):
                for recipe in recipes:
                    store.create(recipe, write_small_file, keep=variant == "keep")
            with measure_time(f"find_many, {ARTIFACT_COUNT} hits"):
                assert all(store.find_many(recipes))


if __name__ == "__main__":
    main()
