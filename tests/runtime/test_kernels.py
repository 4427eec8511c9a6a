import logging
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from simyard.errors import SimyardError
from simyard.runtime.children import Child
from simyard.runtime.jit import messages
from simyard.runtime.jit.precompilation import CompilationJob, run_compilation_jobs
from tests.support import wait_until

KERNEL = """
from lab.subject.constants import SCALE
from simyard.runtime.jit.decorators import kernel

@kernel
def scaled(value):
    return SCALE * value

print(scaled(2), sum(scaled.stats.cache_hits.values()))
"""


def test_kernel_is_cached_until_another_file_of_its_subject_changes():
    def run_kernel(scale):
        Path("lab/subject/constants.py").write_text(f"SCALE = {scale}")
        return subprocess.check_output([sys.executable, "-Bc", "import lab.subject.scaling"], text=True).split()

    Path("lab/subject").mkdir(parents=True)
    Path("lab/subject/scaling.py").write_text(KERNEL)
    assert [run_kernel(3), run_kernel(3), run_kernel(4)] == [["6", "0"], ["6", "1"], ["8", "0"]]


def test_compilation_in_a_child_is_logged_by_the_parent_unless_it_is_cached(caplog, tmp_path):
    caplog.set_level(logging.INFO, "simyard")
    call = "import numpy, simyard.transit.kernels.graphs as graphs; graphs.compute_spanning_tree(numpy.ones((2, 2)))"
    for _ in range(2):
        messages._log_message.cache_clear()
        with Child(env={"NUMBA_CACHE_DIR": str(tmp_path)}) as child:
            assert child.call(exec, call, {}) is None
    [message] = caplog.messages
    assert message.startswith("compiling transit.kernels.graphs.compute_spanning_tree")
    assert "simyard compile" in message


def test_workers_that_compile_the_same_kernel_log_one_line(caplog):
    caplog.set_level(logging.INFO, "simyard")
    for _ in range(2):
        with Child() as child:
            child.call(messages.log_compilation, "a shared kernel")
    assert len(caplog.messages) == 1


def test_compilation_is_announced_to_a_program_without_logging():
    code = "from simyard.runtime.jit.messages import log_compilation; log_compilation('a kernel')"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stderr.startswith(b"compiling a kernel")


def test_only_a_slow_block_is_logged_as_compiling(caplog, monkeypatch):
    caplog.set_level(logging.INFO, "simyard")
    monkeypatch.setattr(messages, "_last_logged_s", time.monotonic() - 60)
    with messages.log_compilation_if_slow("cached kernels", delay_s=60):
        pass
    with messages.log_compilation_if_slow("new kernels", delay_s=0.01):
        wait_until(lambda: caplog.messages)
    assert caplog.messages == ["compiling new kernels"]


def test_compilation_jobs_all_run_and_a_failure_is_named():
    run_compilation_jobs(CompilationJob(name, Path(name).touch, 1) for name in "abc")
    assert all(Path(name).exists() for name in "abc")
    with pytest.raises(SimyardError, match="kernels of the parser: invalid literal"):
        run_compilation_jobs([CompilationJob("the parser", partial(int, "x"), 1)])


@pytest.mark.long
def test_demo_compiles_only_the_encoder_kernels_after_the_compile_command(prefect_server, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "numba"))
    monkeypatch.setenv("WARP_CACHE_PATH", str(tmp_path / "warp"))

    def run_and_list_kernels(*arguments):
        subprocess.run([sys.executable, "-m", "simyard", *arguments], check=True)
        return {path.name for path in (*tmp_path.glob("numba/**/*.nbc"), *tmp_path.glob("warp/**/*.o"))}

    compiled = run_and_list_kernels("compile")
    assert {name.split(".")[0] for name in run_and_list_kernels("demo", "--size", "smoke") - compiled} <= {"sparse"}
