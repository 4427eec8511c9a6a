import json
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.interfaces.survey import Call, Command


@contextmanager
def run_reward_server(scratch, *flags):
    """Run `simyard garment serve`, and yield its URL and process id."""
    command = [sys.executable, "-m", "simyard", "garment", "serve", "--port", 0, "--store", scratch / "store", *flags]
    log = scratch / "server.log"
    with log.open("w") as file, subprocess.Popen(list(map(str, command)), stdout=file, stderr=file) as process:
        try:
            while not (match := re.search(r"http://\S+", log.read_text())):
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            yield match[0], process.pid
        finally:
            process.terminate()


@contextmanager
def prepare_drape_case(text, resolution_cm):
    from simyard.garment.body.mannequin import build_mannequin
    from simyard.garment.config import SimProps
    from simyard.garment.drape import Job, drape
    from simyard.garment.pattern import parse_pattern

    yield lambda: drape(Job(parse_pattern(text), build_mannequin(), SimProps(resolution_scale=resolution_cm)))


@contextmanager
def prepare_server_case(flags, items):
    from simyard.garment.rewards.client import RewardClient

    with run_reward_server(Path.cwd(), *flags.split()) as (url, _), RewardClient(url) as client:
        yield lambda: client.score_batch(items)


def copy_sample(partition_directory, sample, count):
    for name in (f"{partition_directory.parent.name}_{number}" for number in range(count)):
        (partition_directory / name).mkdir(parents=True)
        for suffix in ("_sim.ply", "_body_measurements.yaml"):
            (partition_directory / name / f"{name}{suffix}").hardlink_to(sample / f"{sample.name}{suffix}")
    shutil.copy(next(sample.parent.glob("*.yaml")), partition_directory)


def write_results(directory, count, seed):
    directory.mkdir()
    results = (
        {"sim_ok": True, "tier": "sim_ok", "cause": None, "truth": f"s{index}", "chamfer": chamfer_m, "reward": 0.5}
        for index, chamfer_m in enumerate(np.random.default_rng(seed).uniform(0.005, 0.03, count).tolist())
    )
    (directory / "results.jsonl").write_text("".join(f"{json.dumps(result)}\n" for result in results))


def generate_cases(directory, scale):
    from simyard.garment.geometry.arrays import Surface
    from simyard.garment.meshfiles import format_obj
    from simyard.garment.pattern import parse_pattern
    from simyard.garment.pattern.meshing import mesh_pattern
    from simyard.garment.rewards.samples import BODY_NAME, stretched, write_example_dataset
    from simyard.garment.samples import sample_specification

    write_example_dataset(directory, "coarse")
    designs = enumerate(["top", "skirt"] * scale)
    items = [
        {"spec_json": stretched(sample_specification(name), 1 + n / 500), "sample_id": name} for n, name in designs
    ]
    (directory / "specs.jsonl").write_text("".join(f"{json.dumps(item)}\n" for item in items))
    (directory / "specs").mkdir()
    for number, item in enumerate(items):
        (directory / f"specs/{number}_specification.json").write_text(item["spec_json"])
    for name, factor in (("a", 1), ("b", 1.05)):
        mesh = mesh_pattern(parse_pattern(stretched(sample_specification("dress"), factor)), scale**-0.5)
        (directory / f"{name}.obj").write_text(format_obj(Surface(mesh.initial_positions_cm, mesh.faces)))
    for batch in range(scale):
        copy_sample(
            directory / f"large/garments_{batch}/default_body", directory / "gcd/garments_0/default_body/top", 500
        )

    top, resolution_cm = sample_specification("top"), 2.2 * scale**-0.5
    vertices = mesh_pattern(parse_pattern(top), resolution_cm).vertex_count
    garments, flags = (
        f"{len(items)} coarse garments",
        f"--gcd-root {directory}/gcd --bodies {directory}/bodies --quality coarse",
    )
    yield Call("Drape", f"{vertices:,} vertices", prepare_drape_case, (top, resolution_cm))
    yield Command("Drape", garments, f"garment drape {directory}/specs --out drapes --quality coarse", "command")
    yield Command(
        "Chamfer", f"{mesh.vertex_count:,} vertices", f"garment chamfer {directory}/a.obj {directory}/b.obj", "command"
    )
    yield Command("Index", f"{500 * scale:,} samples", f"garment index --gcd-root {directory}/large")
    generation = f"garment generate --specs {directory}/specs --bodies {directory}/bodies --default-body {BODY_NAME}"
    yield Command("Generate", garments, f"{generation} --quality coarse --out tree")
    yield Command("Score", garments, f"garment score --specs {directory}/specs.jsonl {flags}")
    yield Command(
        "Score and save meshes", garments, f"garment score --specs {directory}/specs.jsonl {flags} --save-meshes"
    )
    for name, run_seed in (("first", 0), ("second", 1)):
        write_results(directory / name, 1_000 * scale, run_seed)
    comparison = f"garment compare {directory}/first {directory}/second"
    yield Command("Compare runs", f"{1_000 * scale:,} results", comparison, "command")
    yield Call("Score", garments, prepare_server_case, (flags, items), "HTTP")
