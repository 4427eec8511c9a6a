"""Builders of small patterns, and mesh measures that are independent of the mesher."""

import json
import random
from collections import Counter
from functools import cache

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from simyard.garment.body.mannequin import build_mannequin
from simyard.garment.config import SimProps
from simyard.garment.drape import Job, drape
from simyard.garment.drape.packing import pack_cloth
from simyard.garment.drape.simulators import CPU_SIMULATOR
from simyard.garment.drape.solver import Stage
from simyard.garment.pattern import parse_pattern
from simyard.garment.samples import sample_specification

SQUARE = [[0, 0], [10, 0], [10, 10], [0, 10]]


def make_panel(corners=SQUARE, curves=None, **extra_keys):
    edges = [{"endpoints": [k, (k + 1) % len(corners)]} for k in range(len(corners))]
    for index, curvature in (curves or {}).items():
        edges[index]["curvature"] = curvature
    return {"vertices": corners, "edges": edges, "rotation": [0, 0, 0], "translation": [0, 0, 0]} | extra_keys


def make_stitch(first, first_edge, second, second_edge, *direction):
    return [{"panel": first, "edge": first_edge}, {"panel": second, "edge": second_edge}, *direction]


def make_specification(panels, stitches=(), **properties):
    return json.dumps({"pattern": {"panels": panels, "stitches": list(stitches)}, "properties": properties})


def make_tube(girth_cm, bottom_cm, top_cm, x_cm=0, label=None):
    """Return a front and a back panel stitched at the sides, with `label` on the top edges."""
    corners = [[-girth_cm / 4, bottom_cm], [girth_cm / 4, bottom_cm], [girth_cm / 4, top_cm], [-girth_cm / 4, top_cm]]
    depth_cm = min(20, girth_cm / 4)
    panels = {
        "front": make_panel(corners, translation=[x_cm, 0, depth_cm], label="leg"),
        "back": make_panel(corners, translation=[x_cm, 0, -depth_cm], rotation=[0, 180, 0], label="leg"),
    }
    for panel_spec in panels.values():
        panel_spec["edges"][2]["label"] = label
    return make_specification(panels, [make_stitch("front", 1, "back", 3), make_stitch("front", 3, "back", 1)])


def shuffle_and_rename(text):
    document, generator = json.loads(text), random.Random(0)
    pattern = document["pattern"]
    shuffled = generator.sample(list(pattern["panels"]), len(pattern["panels"]))
    names = {name: f"part {index}" for index, name in enumerate(shuffled)}
    pattern["panels"] = {names[name]: pattern["panels"][name] for name in shuffled}
    for stitch in pattern["stitches"]:
        generator.shuffle(stitch)
        for end in stitch:
            end["panel"] = names[end["panel"]]
    generator.shuffle(pattern["stitches"])
    return json.dumps(document)


def make_job(text, quality="coarse", body=None, **props):
    return Job(parse_pattern(text), body or build_mannequin(), SimProps(**props), quality)


def simulate_frames(job, mesh, frames, min_end_frame=np.inf):
    """Simulate the box mesh for about `frames`, or until at rest after `min_end_frame`. A fall does not end it."""
    packed = pack_cloth(mesh, job.body, job.props)
    packed.values["stopping"]["min_height"][:] = -np.inf
    with CPU_SIMULATOR.start_stage(
        Stage(packed, mesh.initial_positions_cm, 0, min_end_frame, frames)
    ) as wait_for_result:
        return wait_for_result()


@cache
def drape_sample(*names, quality="full"):
    return drape(make_job(sample_specification(*names), quality))


def count_edge_uses(faces):
    return Counter(tuple(sorted(pair)) for a, b, c in faces.tolist() for pair in ((a, b), (b, c), (c, a)))


def compute_topology(faces):
    """Return the component count, the boundary loop count and the Euler characteristic."""
    use_counts = count_edge_uses(faces)

    def count_components(edges):
        if not edges:
            return 0
        graph = coo_matrix((np.ones(len(edges)), np.transpose(edges)), shape=(faces.max() + 1,) * 2)
        return len(set(connected_components(graph, directed=False)[1][np.ravel(edges)]))

    boundary = [edge for edge, count in use_counts.items() if count == 1]
    return (
        count_components(list(use_counts)),
        count_components(boundary),
        len(np.unique(faces)) - len(use_counts) + len(faces),
    )
