"""Drape accuracy and speed, compared with GarmentCode and Newton.

    python -m benchmarks.garment [accuracy] [success] [command] [cores] [newton]

Requires SIMYARD_REFERENCE_DATA. `success` writes renders to results/garment; `newton` requires `pip install newton`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import warp as wp

from simyard.garment.body.model import Body
from simyard.garment.bodyfiles import read_body
from simyard.garment.config import Material, Quality, RenderProps, SimProps
from simyard.garment.drape import Drape, Job, drape
from simyard.garment.drape.queries import get_body_warp_mesh
from simyard.garment.geometry.arrays import Surface
from simyard.garment.geometry.chamfer import compute_surface_chamfer
from simyard.garment.many import drape_many
from simyard.garment.meshfiles import merge_seam_duplicates, read_surface
from simyard.garment.outputs import DrapeFiles
from simyard.garment.pattern import parse_pattern, read_pattern
from simyard.runtime.devices import get_core_count, list_gpus

DATA = Path(os.environ.get("SIMYARD_REFERENCE_DATA", "../shared/data")).resolve() / "garment"
WRONG_POSE = "rand_ZQFHURJ27G"
NEWTON_FRAMES = 2


class Reference(NamedTuple):
    name: str
    directory: Path
    body: Body
    metadata: dict[str, Any]

    @property
    def spec(self) -> Path:
        return self.directory / f"{self.name}_specification.json"

    @property
    def truth(self) -> Surface:
        return merge_seam_duplicates(read_surface(self.directory / f"{self.name}_sim.ply"))


@cache
def load_standard_body(name: str) -> Body:
    return read_body(DATA / "bodies" / f"{name}.obj")


def iterate_references(pattern: str) -> Iterator[Reference]:
    for file in sorted(DATA.glob(f"{pattern}/reference.json")):
        metadata, name = json.loads(file.read_text()), file.parent.name
        if (path := DATA / "gcd_published/bodies" / f"{metadata['body']}.obj").exists():
            measurements = file.with_name(f"{name}_body_measurements.yaml")
            body = read_body(path, measurements=measurements, labels=DATA / "bodies" / "ggg_body_segmentation.json")
        else:
            body = load_standard_body(metadata["body"])
        yield Reference(name, file.parent, body, metadata)


def build_sampled_jobs() -> dict[Path, Job]:
    """Return a job for each sampled pattern, with trousers on the legs-apart body."""
    patterns = {path: read_pattern(path) for path in sorted(DATA.glob("patterns/*.json"))}
    apart = {path for path, pattern in patterns.items() if any("pant" in panel.name for panel in pattern.panels)}
    return {path: Job(patterns[path], load_standard_body("mean_all" + "_apart" * (path in apart))) for path in patterns}


def time_drape(spec: Path, body: Body, quality: Quality = "full") -> tuple[Drape, float]:
    """Return the drape, and the CPU time [s] from the pattern's text to the validated mesh."""
    text = spec.read_text()
    get_body_warp_mesh(body, "cpu")
    start_time_s = time.process_time()
    result = drape(Job(parse_pattern(text), body, quality=quality))
    return result, time.process_time() - start_time_s


def bench_accuracy() -> None:
    garments = [*iterate_references("gcd/*/*/*"), *iterate_references("gcd_published/*/*")]
    for quality in ("full", "coarse"):
        chamfers, seconds, original_s = [], [], []
        for garment in garments:
            result, cpu_s = time_drape(garment.spec, garment.body, quality)
            chamfer_cm = compute_surface_chamfer(result.surface, garment.truth)
            print(f"  {garment.name:16} {chamfer_cm:5.2f} cm {cpu_s:5.2f} s", *result.verdict.fails.values())
            chamfers += [chamfer_cm] * (garment.name != WRONG_POSE)
            if "sim_cpu_s" in garment.metadata:
                seconds.append(cpu_s)
                original_s.append(garment.metadata["mesh_cpu_s"] + garment.metadata["sim_cpu_s"])
        print(
            f"{quality}: surface chamfer median {median(chamfers):.3f} cm, worst {max(chamfers):.2f} cm; "
            f"median {median(seconds):.2f} s over gcd/ (GarmentCode, as recorded: {median(original_s):.0f} s)"
        )

    for garment in iterate_references("failed_drapes/*"):
        result = time_drape(garment.spec, garment.body)[0]
        chamfer_cm = compute_surface_chamfer(result.surface, garment.truth)
        print(f"{garment.name}, which GarmentCode fails: {chamfer_cm:.2f} cm", *result.verdict.fails.values())

    dress = next(iterate_references("gcd/*/*/rand_SBR2ZDPXP6"))
    props = (SimProps(), SimProps(material=Material(garment_edge_ke=500)))
    actual = [drape(Job(read_pattern(dress.spec), dress.body, each)).surface for each in props]
    files = dress.directory / f"{dress.name}_sim.ply", DATA / "variants" / f"{dress.name}_bending500_sim.ply"
    soft, stiff = (merge_seam_duplicates(read_surface(file)) for file in files)
    print(
        f"bending 500 moves the dress {compute_surface_chamfer(*actual):.2f} cm "
        f"(GarmentCode: {compute_surface_chamfer(soft, stiff):.2f}), "
        f"to {compute_surface_chamfer(actual[1], stiff):.2f} cm from GarmentCode's"
    )


def bench_success() -> None:
    rows, coarse_passes = [], 0
    for spec, job in build_sampled_jobs().items():
        result, cpu_s = time_drape(spec, job.body)
        name = spec.stem.removesuffix("_specification")
        DrapeFiles(Path("results/garment"), name, RenderProps()).write(result, job.body, job.props)
        print(f"  {name} {result.mesh.vertex_count:6,} vertices {cpu_s:5.2f} s", *result.verdict.fails.values())
        rows.append((result.mesh.vertex_count, cpu_s, result.sim_ok))
        coarse_passes += time_drape(spec, job.body, "coarse")[0].sim_ok
    vertices, seconds, passed = np.array(rows).T
    exponent = np.polyfit(np.log(vertices), np.log(seconds), 1)[0]
    print(f"{passed.sum():.0f} of {len(rows)} pass; median {median(seconds):.2f} s; time ~ vertices^{exponent:.2f}")
    print(f"{coarse_passes} pass with the coarse setting")


def bench_command() -> None:
    overheads_s = []
    for garment in iterate_references("gcd/*/*/*"):
        drape_s = time_drape(garment.spec, garment.body)[1]
        with tempfile.TemporaryDirectory() as out:
            flags = ["--out", out, "--body", DATA / "bodies" / f"{garment.body.name}.obj", "--device", "cpu"]
            start_time_s = time.monotonic()
            command = [sys.executable, "-m", "simyard", "garment", "drape", garment.spec, *flags]
            subprocess.run(command, check=True, capture_output=True)
            overheads_s.append(time.monotonic() - start_time_s - drape_s)
    print(
        f"the command adds a median of {median(overheads_s):.2f} s to the drape, and at most {max(overheads_s):.2f} s"
    )


def bench_cores() -> None:
    for device, workers in [
        ("cpu", 1),
        ("cpu", get_core_count()),
        *((gpu.name, get_core_count()) for gpu in list_gpus()[-1:]),
    ]:
        copies = 2 * workers if device == "cpu" else 32
        jobs = [Job(read_pattern(garment.spec), garment.body) for garment in iterate_references("gcd/*/*/*")] * copies
        start_time_s = time.monotonic()
        passed = sum(
            isinstance(result, Drape) and result.sim_ok for result in drape_many(jobs, device=device, workers=workers)
        )
        rate = len(jobs) / (time.monotonic() - start_time_s)
        print(f"{device}, {workers} workers: {rate:.2f} garments/s with start-up; {passed} of {len(jobs)} pass")


def time_newton_frame(result: Drape, body: Body, solver_name: str) -> float:
    """Return Newton's CPU time [s] per frame, set up as in its cloth example.

    Newton cannot sew, so it starts from the drape `result`.
    """
    import newton

    builder = newton.ModelBuilder(up_axis="Y")
    builder.add_shape_mesh(-1, mesh=newton.Mesh(body.vertices_cm / 100, body.faces.ravel(), compute_inertia=False))
    builder.add_cloth_mesh(
        pos=wp.vec3(),
        rot=wp.quat_identity(),
        scale=0.01,
        vel=wp.vec3(),
        vertices=result.positions_cm.tolist(),
        indices=result.mesh.faces.ravel().tolist(),
        density=0.2,
        edge_ke=1e-4,
        particle_radius=0.003,
        add_springs=solver_name == "XPBD",
    )
    if solver_name == "VBD":
        builder.color(include_bending=True)
    model = builder.finalize("cpu")
    if solver_name == "VBD":
        contact = {"particle_self_contact_margin": 0.002, "particle_self_contact_gap": 0.001}
        solver = newton.solvers.SolverVBD(model, iterations=10, particle_enable_self_contact=True, **contact)
    else:
        solver = newton.solvers.SolverXPBD(model, iterations=1)
    states, control, collider = [model.state(), model.state()], model.control(), newton.CollisionPipeline(model)
    contacts = collider.contacts()

    def run(substeps: int) -> float:
        start_time_s = time.process_time()
        for substep in range(substeps):
            if substep % 10 == 0:
                collider.collide(states[0], contacts)
            states[0].clear_forces()
            solver.step(*states, control, contacts, 1 / 600)
            states.reverse()
        return time.process_time() - start_time_s

    run(1)
    return run(10 * NEWTON_FRAMES) / NEWTON_FRAMES


def bench_newton() -> None:
    simyard_s, newton_s = [], {"VBD": [], "XPBD": []}
    for garment in iterate_references("gcd/*/*/*"):
        result, cpu_s = time_drape(garment.spec, garment.body)
        simyard_s.append(cpu_s)
        for name, seconds in newton_s.items():
            seconds.append(time_newton_frame(result, garment.body, name) * garment.metadata["frames"])
    for name, seconds in newton_s.items():
        print(
            f"Newton {name}, {NEWTON_FRAMES} frames scaled to a whole drape: median {median(seconds):.0f} s; "
            f"simyard {median(simyard_s):.2f} s, {median(seconds) / median(simyard_s):.0f}x"
        )


if __name__ == "__main__":
    warm_up = next(iterate_references("gcd/*/*/*"))
    time_drape(warm_up.spec, warm_up.body, "coarse")
    for benchmark_name in sys.argv[1:] or ("accuracy", "success", "command", "cores"):
        globals()[f"bench_{benchmark_name}"]()
