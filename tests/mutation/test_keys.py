"""Seeded edits to the code that our own steps execute never give a stale hit, and harmless edits never miss."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.mutation.tracing import ROOT, TRACE_VARIABLE


@pytest.mark.long
def test_mutations_change_keys_and_harmless_edits_do_not(prefect_server, tmp_path):
    tree = tmp_path / "tree"
    for name in ("simyard", "tasks", "flows", "deployments", "data/presets", "data/samples", "tests/mutation"):
        shutil.copytree(ROOT / name, tree / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("data/__init__.py", "tests/__init__.py"):
        shutil.copy(ROOT / name, tree / name)
    variables = {"PYTHONPATH": f"{tree}:{tree}/tests/mutation/site", TRACE_VARIABLE: str(tmp_path / "trace.jsonl")}
    command = [sys.executable, "-X", "thread_inherit_context=1", "-m", "tests.mutation.campaign", "100"]
    output = subprocess.check_output(command, env=os.environ | variables, text=True)
    Path("result.json").write_text(output)
    print(output)
    result = json.loads(output)
    assert result["stale_hits"] == []
    assert result["needless_misses"] == []
    assert sum(result["edit_counts"].values()) >= 200
    assert {"python", "numba", "warp", "constant"} <= result["edit_counts"].keys()
