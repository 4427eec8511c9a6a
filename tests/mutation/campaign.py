"""Run every pipeline under the tracer, then edit the source on disk and build each step's key again.

It edits the tree that it is in, so test_keys.py runs it in a copy. It prints one JSON object.
"""

import ast
import json
import os
import random
import re
import sys
from collections import Counter, defaultdict
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from simyard.catalog import SUBJECTS
from simyard.cli import main
from simyard.store import Recipe
from simyard.store.fingerprints import Fingerprinter
from tests.mutation.tracing import ROOT, TRACE_VARIABLE

COMMANDS = [
    "reacher sweep --spot-check-frames 2",
    "garment score",
    "driving train",
    "transit design",
    "transit train",
    "transit tune",
]
# The cache itself. It stores, schedules and logs results, and is deliberately not part of their keys.
INFRASTRUCTURE = re.compile(
    r"simyard/store/|tasks/core/|runtime/(locks|progress|telemetry|terminal|ml/metrics)\.py|simyard/cli/"
)
REPORT_MODULE = re.compile(r"/(reports|animation|plots)(\.py|/)")
REPORT_STEP = re.compile(r"report|summarize|tabulate")
OPERATOR_SWAPS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult, ast.And: ast.Or}
COMPARISON_SWAPS = {ast.Lt: ast.GtE, ast.Gt: ast.LtE, ast.LtE: ast.Gt, ast.GtE: ast.Lt, ast.Eq: ast.NotEq}


def run_pipelines():
    """Return a function for each cached step that builds its key as the pipeline did."""
    key_builders, build_recipe = {}, Recipe.of

    def record_call(step, settings, *, source, libraries=(), fingerprinter=None):
        if source != "uncached":
            key_builders[step] = lambda: (
                build_recipe(step, settings, source=source, fingerprinter=Fingerprinter(infers_paths=False)).key
            )
        return build_recipe(step, settings, source=source, libraries=libraries, fingerprinter=fingerprinter)

    Recipe.of = record_call
    with redirect_stdout(sys.stderr):
        for command in COMMANDS:
            assert main([*command.split(), "--preset", "smoke"]) == 0, command
    sys.monitoring.set_events(sys.monitoring.COVERAGE_ID, 0)
    return key_builders


def list_mutable_nodes(tree):
    """Return the constants and operators outside annotations, docstrings and `@step(...)`."""
    skipped = set()
    for node in ast.walk(tree):
        parts = [getattr(node, "annotation", None), getattr(node, "returns", None)]
        parts += [entry for entry in getattr(node, "decorator_list", ()) if ast.unparse(entry).startswith("step")]
        parts += [node] if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) else []
        skipped.update(child for part in parts if part for child in ast.walk(part))
    return [
        node
        for node in ast.walk(tree)
        if node not in skipped
        and (
            (isinstance(node, ast.Constant) and isinstance(node.value, int | float | str))
            or type(getattr(node, "op", None)) in OPERATOR_SWAPS
            or (isinstance(node, ast.Compare) and type(node.ops[0]) in COMPARISON_SWAPS)
        )
    ]


def mutate_source(source, node_index):
    tree = ast.parse(source)
    node = list_mutable_nodes(tree)[node_index]
    if isinstance(node, ast.Constant):
        node.value = node.value + ("x" if isinstance(node.value, str) else 1)
    elif isinstance(node, ast.Compare):
        node.ops[0] = COMPARISON_SWAPS[type(node.ops[0])]()
    else:
        node.op = OPERATOR_SWAPS[type(node.op)]()
    return ast.unparse(tree)


@contextmanager
def edit_files(source_by_path):
    originals = {path: path.read_text() for path in source_by_path}
    for path, source in source_by_path.items():
        path.write_text(source)
    try:
        yield
    finally:
        for path, source in originals.items():
            path.write_text(source)


def list_executed_sites(steps):
    """Return, for each kind of code, the steps that executed each (file, node index)."""
    steps_by_line = defaultdict(lambda: defaultdict(set))
    for entry in Path(os.environ[TRACE_VARIABLE]).read_text().splitlines():
        step, kind, filename, line_numbers = json.loads(entry)
        for line_number in line_numbers if step in steps and not INFRASTRUCTURE.search(filename) else ():
            steps_by_line[Path(filename)][kind, line_number].add(step)
    sites = defaultdict(lambda: defaultdict(set))
    for path, executed in steps_by_line.items():
        tree = ast.parse(path.read_text())
        constants = {
            statement.targets[0].id: statement
            for statement in tree.body
            if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]).isidentifier()
        }
        for node in ast.walk(tree):  # A constant is executed by whoever reads it.
            if isinstance(node, ast.Name) and node.id.isupper() and node.id in constants:
                for kind in ("python", "child", "numba", "warp"):
                    for line_number in range(constants[node.id].lineno, constants[node.id].end_lineno + 1):
                        executed["constant", line_number] |= executed.get((kind, node.lineno), set())
        for index, node in enumerate(list_mutable_nodes(tree)):
            for kind in ("python", "child", "numba", "warp", "constant"):
                if executing_steps := executed.get((kind, node.lineno)):
                    sites[kind][path, index] |= executing_steps
    return sites


def run_campaign(edits_per_kind, seed=0):
    key_builders, generator = run_pipelines(), random.Random(seed)
    keys = {step: build_key() for step, build_key in key_builders.items()}

    def list_changed(steps):
        return [step for step in sorted(steps) if key_builders[step]() != keys[step]]

    edit_counts, stale_hits = Counter(), []
    for kind, sites in list_executed_sites(keys).items():
        for path, index in generator.sample(sorted(sites), min(edits_per_kind, len(sites))):
            source, steps = path.read_text(), sites[path, index]
            with edit_files({path: mutate_source(source, index)}):
                unchanged_steps = steps - set(list_changed(steps))
            line_number = list_mutable_nodes(ast.parse(source))[index].lineno
            stale_hits += [f"{step}: {path.relative_to(ROOT)}:{line_number}" for step in unchanged_steps]
            edit_counts[kind] += 1

    sources = {path: path.read_text() for name in ("simyard", "tasks") for path in (ROOT / name).rglob("*.py")}
    needless_misses, check_counts = [], Counter()

    def replay(name, edits, steps):
        with edit_files(edits):
            needless_misses.extend(f"{name}: {step}" for step in list_changed(steps))
        check_counts[name.partition(" ")[0]] += len(steps)

    def mutate_all(paths):
        """Add a statement to every function of the files."""
        trees = {path: ast.parse(sources[path]) for path in paths}
        for node in (node for tree in trees.values() for node in ast.walk(tree)):
            if isinstance(node, ast.FunctionDef):
                node.body.append(ast.parse("assert True").body[0])
        return {path: ast.unparse(tree) for path, tree in trees.items()}

    reformatted = {path: re.sub(r'(?m)^(\s*""")(?=\w)', r"\1Edited. ", source) for path, source in sources.items()}
    replay("comments", {path: f"# Edited.\n{ast.unparse(ast.parse(text))}" for path, text in reformatted.items()}, keys)
    report_paths = [path for path in sources if REPORT_MODULE.search(str(path))]
    templates = {path: f"{path.read_text()} " for path in (ROOT / "simyard").rglob("*.jinja")}
    replay("reports", mutate_all(report_paths) | templates, [step for step in keys if not REPORT_STEP.search(step)])
    for subject in SUBJECTS:
        paths = [path for path in sources if path.relative_to(ROOT).parts[1].startswith(subject)]
        replay(f"subject {subject}", mutate_all(paths), [step for step in keys if not step.startswith(subject)])
    return {
        "steps": sorted(keys),
        "edit_counts": edit_counts,
        "stale_hits": stale_hits,
        "check_counts": check_counts,
        "needless_misses": needless_misses,
    }


if __name__ == "__main__":
    print(json.dumps(run_campaign(int(sys.argv[1])), indent=1))
