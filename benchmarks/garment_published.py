"""Pass rate, label independence, repairs and speed on GarmentCodeData's published patterns.

    python -m benchmarks.garment_published passes|labels|noise|release [COUNT]

Every second pattern is used, up to COUNT; the others served for tuning. Requires SIMYARD_REFERENCE_DATA, and `release`
also requires SIMYARD_RELEASE_PYTHON, the interpreter of an installation to compare with.
"""

import json
import os
import subprocess
import sys
import tarfile
import time

import numpy as np

from benchmarks.garment import DATA, load_standard_body
from simyard.garment.drape import Drape, Job, drape
from simyard.garment.drape.engine import mesh_final_stage
from simyard.garment.geometry.chamfer import compute_surface_chamfer
from simyard.garment.pattern import parse_pattern
from simyard.garment.patternfiles import PatternError

TIMING_SCRIPT = """
import sys, time
from simyard.garment.bodyfiles import read_body
from simyard.garment.drape import Job, drape
from simyard.garment.pattern import parse_pattern
body = read_body(sys.argv[1])
for text in sys.stdin:
    start_time_s = time.process_time()
    drape(Job(parse_pattern(text), body))
    print(time.process_time() - start_time_s, flush=True)
"""


def read_published_patterns() -> dict[str, str]:
    with tarfile.open(DATA / "published_patterns.tar.xz") as archive:
        texts = {
            member.name.split("/")[0]: json.dumps(json.load(archive.extractfile(member)))
            for member in archive
            if member.name.endswith("_specification.json")
        }
    return dict(sorted(texts.items()))


def drape_text(text: str) -> Drape:
    return drape(Job(parse_pattern(text), load_standard_body("mean_all")))


def bench_passes(texts: dict[str, str]) -> None:
    passed_count, start_time_s = 0, time.process_time()
    for name, text in texts.items():
        result = drape_text(text)
        passed_count += result.sim_ok
        print(f"  {name} {result.mesh.vertex_count:6,} vertices", *result.verdict.fails.values())
    print(f"{passed_count} of {len(texts)} pass, in {time.process_time() - start_time_s:.0f} s")


def strip_labels_and_names(text: str) -> str:
    document = json.loads(text)
    pattern = document["pattern"]
    names = {name: str(index) for index, name in enumerate(pattern["panels"])}
    pattern["panels"] = {names[name]: panel for name, panel in pattern["panels"].items()}
    pattern.pop("panel_order", None)
    for panel in pattern["panels"].values():
        for item in (panel, *panel["edges"]):
            item.pop("label", None)
    for stitch in pattern["stitches"]:
        for end in stitch[:2]:
            end["panel"] = names[end["panel"]]
    return json.dumps(document)


def bench_labels(texts: dict[str, str]) -> None:
    chamfers_cm, identical_count, same_verdict_count = [], 0, 0
    for name, text in texts.items():
        labelled, stripped = drape_text(text), drape_text(strip_labels_and_names(text))
        chamfers_cm.append(compute_surface_chamfer(labelled.surface, stripped.surface))
        identical_count += np.array_equal(labelled.positions_cm, stripped.positions_cm)
        same_verdict_count += labelled.sim_ok == stripped.sim_ok
        print(f"  {name} {chamfers_cm[-1]:.2f} cm")
    print(
        f"of {len(texts)}: {identical_count} identical, {np.less(chamfers_cm, 0.5).sum()} within 0.5 cm, "
        f"{same_verdict_count} with the same verdict; worst {max(chamfers_cm):.2f} cm"
    )


def bench_noise(texts: dict[str, str]) -> None:
    generator, refused_count, repaired_count = np.random.default_rng(0), 0, 0
    for text in texts.values():
        document = json.loads(text)
        for panel in document["pattern"]["panels"].values():
            panel["vertices"] = (panel["vertices"] + generator.uniform(-1, 1, np.shape(panel["vertices"]))).tolist()
        try:
            mesh = mesh_final_stage(Job(parse_pattern(json.dumps(document)), load_standard_body("mean_all")))
            repaired_count += bool(mesh.pattern.repairs)
        except PatternError:
            refused_count += 1
    print(f"of {len(texts)} with uniform noise of 1 cm: {repaired_count} repaired, {refused_count} refused")


def bench_release(texts: dict[str, str]) -> None:
    """Alternate between the two installations, so that both meet the same load. The first drape only warms up."""
    arguments = ["-c", TIMING_SCRIPT, DATA / "bodies/mean_all.obj"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([os.environ["SIMYARD_RELEASE_PYTHON"], "-I", *arguments], **pipes) as release,
        subprocess.Popen([sys.executable, *arguments], **pipes) as current,
    ):
        seconds = []
        for text in [next(iter(texts.values())), *texts.values()]:
            for process in (release, current):
                print(text, file=process.stdin, flush=True)
                seconds.append(float(process.stdout.readline()))
    release_s, current_s = np.reshape(seconds, (-1, 2))[1:].sum(axis=0)
    print(f"{len(texts)} patterns: {current_s:.1f} s against {release_s:.1f} s, a ratio of {current_s / release_s:.2f}")


if __name__ == "__main__":
    max_count = int(sys.argv[2]) if len(sys.argv) > 2 else None
    globals()[f"bench_{sys.argv[1]}"](dict(list(read_published_patterns().items())[1::2][:max_count]))
