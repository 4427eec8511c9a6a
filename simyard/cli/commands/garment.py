"""`simyard garment`: the commands that call the library directly."""

import logging
import os
from contextlib import nullcontext
from typing import TYPE_CHECKING

from simyard.cli.commands import Command, Result
from simyard.cli.imports import suspend_garbage_collection
from simyard.cli.output import format_result, format_table
from simyard.config import Config, DeviceName, LocalPath, OutputPath
from simyard.errors import InputError, SimyardError, translate_write_errors
from simyard.garment.config import Quality, RenderProps, ServeConfig, SimProps, WorkerCount
from simyard.runtime.devices import CPU, acquire_device, resolve_devices
from simyard.runtime.networking import require_auth_beyond_loopback
from simyard.runtime.progress import Progress

if TYPE_CHECKING:
    from simyard.garment.body.model import Body

log = logging.getLogger(__name__)

_MAX_SIZE_RATIO = 10
"""A garment in cm is at least this many times as large as a body in metres."""


class DrapeConfig(Config):
    """Drape a sewing pattern on a body, and write its meshes and renders. Exits with 1 if a drape fails."""

    spec: LocalPath
    """A GarmentCode <id>_specification.json, or a directory of them."""
    out: OutputPath
    """Output directory for <id>_sim.ply (in cm) and the other files."""
    body: LocalPath | None = None
    """Body mesh, in metres. Default: the built-in mannequin."""
    measurements: LocalPath | None = None
    """The body's measurements. Default: the .yaml of the same name beside it."""
    labels: LocalPath | None = None
    """The body's part labels. Default: <body>_segmentation.json, else GarmentCode's or SMPL's file, beside it."""
    sim_config: LocalPath | None = None
    """A GarmentCode sim-props YAML file. Default: the values of its default_sim_props.yaml."""
    quality: Quality = "full"
    """With coarse, only a mesh of about 2 cm is draped, about twice as fast."""
    device: DeviceName = "auto"
    """auto, cpu, cuda or cuda:N."""
    workers: WorkerCount | None = None
    """Number of worker processes for a directory of patterns. Default: one per core, or two with a GPU."""


class ChamferConfig(Config):
    """Compute the vertex and surface chamfer distances between two OBJ or PLY meshes in cm."""

    a: LocalPath
    """The first mesh."""
    b: LocalPath
    """The second mesh."""


class CompareConfig(Config):
    """Compare two runs of `garment score` on the samples that both scored, with paired 95% intervals."""

    a: LocalPath
    """The first run's output directory, or its results.jsonl."""
    b: LocalPath
    """The second run. Differences are b minus a."""


class SamplesConfig(Config):
    """Write the built-in patterns and mannequin as files."""

    out: OutputPath
    """Output directory."""


def _run_drape(config: DrapeConfig) -> Result:
    with suspend_garbage_collection():
        from simyard.garment.directories import DirectoryDraper
        from simyard.garment.pattern import read_pattern
        from simyard.garment.patternfiles import list_specification_files
        from simyard.garment.propsfiles import read_sim_props
        from simyard.garment.workers import get_default_worker_count

    if is_directory := config.spec.is_dir():
        spec_paths = list_specification_files(config.spec)
    else:
        spec_paths = [config.spec]
        read_pattern(config.spec)  # Validate before waiting for a GPU.
    props, render_props = read_sim_props(config.sim_config) if config.sim_config else (SimProps(), RenderProps())
    on_cpu = resolve_devices(config.device) == (CPU,)
    draper = DirectoryDraper(config.out, _load_body(config), props, render_props, config.quality)
    for spec_path in spec_paths:
        draper.get_output_files(spec_path).check_conflicts()

    results, progress = [], Progress("draping", len(spec_paths))
    workers = min(config.workers or get_default_worker_count(not on_cpu), len(spec_paths))
    with nullcontext(CPU) if on_cpu else acquire_device(config.device) as device:
        for spec_path, outcome in zip(spec_paths, draper.drape_files(spec_paths, device.name, workers), strict=True):
            if isinstance(outcome, SimyardError) and not is_directory:
                raise InputError(f"{spec_path}: {outcome}")
            results.append(
                draper.record_rejection(spec_path, outcome) if isinstance(outcome, SimyardError) else outcome
            )
            progress.advance()
    summary = (
        {"sim_ok": all(result["sim_ok"] for result in results), "results": results} if is_directory else results[0]
    )
    return summary | {"body": draper.body.name, "device": device.name}


def _load_body(config: DrapeConfig) -> Body:
    from simyard.garment.body.mannequin import build_mannequin
    from simyard.garment.bodyfiles import read_body

    if config.body:
        return read_body(config.body, measurements=config.measurements, labels=config.labels)
    if config.measurements or config.labels:
        raise InputError("--measurements and --labels describe a body, so they need --body")
    return build_mannequin()


def _describe_drape(result: Result) -> str:
    if "results" not in result:
        return format_result({key: value for key, value in result.items() if value not in (None, [])})
    rows = [
        {"id": item["id"], "outcome": item["reason"] or "; ".join(["ok", *item["repairs"]])}
        for item in result["results"]
    ]
    passed_count = sum(item["sim_ok"] for item in result["results"])
    return f"{format_table(rows)}\n{passed_count} of {len(rows)} passed, on {result['body']}"


def _run_chamfer(config: ChamferConfig) -> Result:
    with suspend_garbage_collection():
        import numpy as np

        from simyard.garment.geometry.chamfer import compute_surface_chamfer, compute_vertex_chamfer
        from simyard.garment.meshfiles import merge_seam_duplicates, read_surface

    a, b = (merge_seam_duplicates(read_surface(path)) for path in (config.a, config.b))
    sizes = [float(np.ptp(mesh.vertices, axis=0).max()) for mesh in (a, b)]
    if max(sizes) > _MAX_SIZE_RATIO * min(sizes):
        log.warning("the meshes span %.3g and %.3g units, so one may be in metres; both must be in cm", *sizes)
    return {"vertex_cm": compute_vertex_chamfer(a, b), "surface_cm": compute_surface_chamfer(a, b)}


def _run_comparison(config: CompareConfig) -> Result:
    from simyard.garment.rewards.evaluation.comparison import compare_runs

    return compare_runs(config.a, config.b)


def _describe_comparison(result: Result) -> str:
    def format_rows(rows: list[Result]) -> str:
        return format_table(
            [{name: f"{cell:.4g}" if isinstance(cell, float) else cell for name, cell in row.items()} for row in rows]
        )

    counts = "{samples:,} samples in common, {only_a:,} only in a, {only_b:,} only in b".format(**result)
    changes = (
        [f"Largest changes of {result['changed_metric']}:\n{format_rows(result['changed'])}"]
        if result["changed"]
        else []
    )
    return "\n\n".join([counts, format_rows(result["metrics"]), *changes])


def _write_samples(config: SamplesConfig) -> Result:
    from simyard.garment.body.mannequin import format_mannequin_files
    from simyard.garment.patternfiles import SPEC_SUFFIX
    from simyard.garment.samples import SAMPLES, sample_specification

    files = {f"{name}{SPEC_SUFFIX}": sample_specification(name) for name in SAMPLES} | format_mannequin_files()
    with translate_write_errors(config.out):
        for name, text in files.items():
            if (path := config.out / name).exists() and not (path.is_file() and path.read_bytes() == text.encode()):
                raise InputError(f"{path} exists and differs from the sample; choose another directory")
        config.out.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (config.out / name).write_bytes(text.encode())
    return {"path": str(config.out), "files": list(files)}


def _run_server(config: ServeConfig) -> Result:
    from simyard.garment.rewards.client import TOKEN_VARIABLE

    token = os.environ.get(TOKEN_VARIABLE, "").strip() if config.auth else None
    guarded = bool(token) or not config.auth
    require_auth_beyond_loopback(config.host, guarded=guarded, risk="use this server", guard=TOKEN_VARIABLE)
    from simyard.garment.rewards.server import serve

    return {"stopped": serve(config, token)}


COMMANDS = {
    "drape": Command(
        DrapeConfig,
        _run_drape,
        positional=("spec",),
        format_result=_describe_drape,
        exit_status=lambda result: int(not result["sim_ok"]),
    ),
    "chamfer": Command(ChamferConfig, _run_chamfer, positional=("a", "b")),
    "compare": Command(CompareConfig, _run_comparison, positional=("a", "b"), format_result=_describe_comparison),
    "samples": Command(SamplesConfig, _write_samples),
    "serve": Command(ServeConfig, _run_server),
}
