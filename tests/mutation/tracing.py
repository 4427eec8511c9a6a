"""Record which source lines each step executes. This observes the interpreter, and uses no static analysis."""

import json
import os
import subprocess
import sys
from contextvars import ContextVar
from importlib.util import find_spec
from pathlib import Path

TRACE_VARIABLE, _STEP_VARIABLE = "MUTATION_TRACE_FILE", "MUTATION_STEP"
ROOT = Path(__file__).parents[2]
_GARMENT_STAGES = {"compute_drape": "garment.drape", "compute_distance": "garment.distance"}
"""The scorer's workers run these outside `Store.create`."""

current_step = ContextVar("current_step", default=os.environ.get(_STEP_VARIABLE))  # noqa: B039


def _is_store_access(code):
    return code.co_qualname.startswith("Backend.")  # It calls shared helpers to normalize URLs and write manifests.


def _find_step():
    """Return the step that is running, or None during an import, which defines names that the step may not use."""
    step, frame = current_step.get(), sys._getframe()
    while frame:
        if frame.f_code.co_filename.startswith("<frozen importlib") or _is_store_access(frame.f_code):
            return None
        step, frame = _GARMENT_STAGES.get(frame.f_code.co_name, step), frame.f_back
    return step


def _record(kind, filename, line_numbers):
    if filename.startswith(str(ROOT)) and "/tests/" not in filename and (step := _find_step()):
        with Path(os.environ[TRACE_VARIABLE]).open("a") as file:
            file.write(json.dumps([step, kind, os.path.realpath(filename), list(line_numbers)]) + "\n")


def _record_line(code, line_number):
    _record("child" if _STEP_VARIABLE in os.environ else "python", code.co_filename, [line_number])
    return sys.monitoring.DISABLE


def _record_function(kind, function):
    code = function.__code__
    _record(kind, code.co_filename, {line for _, _, line in code.co_lines() if line})


def _record_warp_function(adjoint):
    _record_function("warp", adjoint.func)
    for function in adjoint.get_references()[2]:
        if getattr(function, "adj", None):
            _record_warp_function(function.adj)


def _wrap(owner, name, before):
    original = getattr(owner, name)

    def wrapper(*args, **kwargs):
        before(args, kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)


def install_tracer():
    """Trace Python lines, Numba compilations and Warp launches while `Store.create` runs a step's function."""
    if not find_spec("simyard"):
        return
    import numba.core.dispatcher
    import warp

    from simyard.store import Store

    create = Store.create

    def create_traced(store, recipe, compute, **options):
        def compute_traced(work):
            with current_step.set(recipe.step):
                sys.monitoring.restart_events()
                return compute(work)

        return create(store, recipe, compute_traced, **options)

    def pass_step_to_child(args, kwargs):
        if current_step.get() and kwargs.get("env"):
            kwargs["env"][_STEP_VARIABLE] = current_step.get()

    Store.create = create_traced
    _wrap(subprocess.Popen, "__init__", pass_step_to_child)
    _wrap(numba.core.dispatcher.Dispatcher, "compile", lambda args, _: _record_function("numba", args[0].py_func))
    _wrap(warp, "launch", lambda args, kwargs: _record_warp_function((kwargs.get("kernel") or args[0]).adj))
    sys.monitoring.use_tool_id(sys.monitoring.COVERAGE_ID, "mutation")
    sys.monitoring.register_callback(sys.monitoring.COVERAGE_ID, sys.monitoring.events.LINE, _record_line)
    sys.monitoring.set_events(sys.monitoring.COVERAGE_ID, sys.monitoring.events.LINE)
