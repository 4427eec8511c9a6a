"""`simyard doctor`: what this machine has, and what to do about what it lacks."""

import platform
from collections.abc import Callable

from simyard.cli.commands import Command, Result
from simyard.cli.output import format_table
from simyard.config import StoreConfig
from simyard.errors import SimyardError
from simyard.runtime.terminal import redact_credentials


class DoctorConfig(StoreConfig):
    """Show what is found and what is missing: GPU, GL, dm-control, store and server."""


def _probe_cpu() -> str:
    from simyard.runtime.devices import get_core_count

    return f"{get_core_count()} cores, {platform.machine()}, Python {platform.python_version()}"


def _probe_gpu() -> str:
    from simyard.runtime.devices import describe_missing_gpu, list_gpus

    if not list_gpus():
        raise SimyardError(f"PyTorch finds {describe_missing_gpu()}, so everything runs on the CPU")
    return ", ".join(f"{gpu.name} {gpu.kind}" for gpu in list_gpus())


def _probe_gl() -> str:
    from simyard.reacher.gl import require_gl

    return str(require_gl())


def _probe_dm_control() -> str:
    from importlib.metadata import version

    from simyard.runtime.optional_dependencies import require_dm_control

    require_dm_control("the mujoco renderer, episode collection or a dm_control workload")
    return version("dm-control")


def _probe_store(url: str) -> str:
    from simyard.store import Store

    Store(url).backend.check(write=True)
    return url


def _probe_server() -> str:
    from simyard.cli import prefect_server

    url = prefect_server.get_configured_url() or prefect_server.find_served_url()
    if url is None:
        raise SimyardError("none is running, so each flow starts its own; `simyard serve` avoids that wait")
    if not prefect_server.is_reachable(url):
        raise SimyardError(f"nothing answers at {redact_credentials(url)}; run `simyard serve`")
    return redact_credentials(url)


def _run_probe(probe: Callable[[], str]) -> Result:
    try:
        return {"found": True, "detail": probe()}
    except SimyardError as error:
        return {"found": False, "detail": str(error)}


def _run_doctor(config: DoctorConfig) -> Result:
    probes = {
        "cpu": _probe_cpu,
        "gpu": _probe_gpu,
        "gl": _probe_gl,
        "dm-control": _probe_dm_control,
        "store": lambda: _probe_store(config.store),
        "server": _probe_server,
    }
    # Sequential: the probes import overlapping packages, and concurrent imports of one package can deadlock.
    return {name: _run_probe(probe) for name, probe in probes.items()}


def _format_probes(result: Result) -> str:
    return format_table(
        [
            {"part": part, "state": "found" if probe["found"] else "missing", "detail": probe["detail"]}
            for part, probe in result.items()
        ]
    )


COMMANDS = {
    "doctor": Command(
        DoctorConfig,
        _run_doctor,
        format_result=_format_probes,
        exit_status=lambda result: int(not result["store"]["found"]),  # Only the store is essential.
    )
}
