"""Time every feature through every interface: `python -m benchmarks.interfaces [SUBJECT ...] [--only PATTERN]`.

A subject's module has `generate_cases(directory, scale)`, which writes inputs into `directory` and yields the same
cases, in the same order, at scale 1 and at scale 10.
"""

import argparse
import os
import re
import tempfile
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

from benchmarks.commands import start_server_with_empty_store
from benchmarks.interfaces.survey import measure_case
from simyard.catalog import SUBJECTS
from simyard.runtime.telemetry import disable_telemetry


def list_cases(subject, directory, scale):
    return list(import_module(f"benchmarks.interfaces.{subject}").generate_cases(directory, scale))


def measure_subject(subject, only, scratch):
    small_cases, large_cases = (list_cases(subject, Path(tempfile.mkdtemp(dir=scratch)), scale) for scale in (1, 10))
    kernel_cache = scratch / "kernels"
    for small, large in zip(small_cases, large_cases, strict=True):
        if re.search(only, f"{small.feature} {small.interface}"):
            with patch.dict(
                os.environ, NUMBA_CACHE_DIR=f"{kernel_cache}/numba", WARP_CACHE_PATH=f"{kernel_cache}/warp"
            ):
                yield measure_case(small, large, kernel_cache)


if __name__ == "__main__":
    disable_telemetry()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="*", default=[*SUBJECTS, "store"])
    parser.add_argument("--only", default="", help="a regular expression for a case's feature and interface")
    arguments = parser.parse_args()
    print("| Feature | Interface | Size | Cold | Warm | 10 times | Again | MB |")
    with tempfile.TemporaryDirectory() as scratch, start_server_with_empty_store():
        for subject in arguments.subjects:
            for cells in measure_subject(subject, arguments.only, Path(scratch)):
                print("|", " | ".join(cells), "|", flush=True)
