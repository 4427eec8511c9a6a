"""A measured drape with its ground truth and body, and its glTF file."""

import io
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap

from simyard.garment.body.model import Body
from simyard.garment.geometry.arrays import FloatArray, Surface
from simyard.garment.rewards.ground_truth.meshes import get_truth_version, read_truth
from simyard.garment.rewards.results import EvaluationError
from simyard.garment.rewards.scoring.requests import EvaluationRequest, load_body
from simyard.garment.rewards.scoring.stages import load_surface
from simyard.store import Artifact

# Omit the colour map's darkest ends, which hide the folds.
DISTANCE_COLORS = ListedColormap(colormaps["turbo"](np.linspace(0.12, 0.95, 128)))

_TRUTH_RGB = (150, 150, 165)
_DISPLAY_GAMMA = 2.2


class Scene(NamedTuple):
    drape: Surface
    truth: Surface
    body: Body


def load_scene(request: EvaluationRequest, drape: Artifact | None) -> Scene | None:
    """Return None if the drape or its ground truth has become unavailable since it was measured."""
    setup, truth = request.setup, request.truth
    if not (drape and truth):
        return None
    try:
        truth_surface = read_truth(truth, get_truth_version(truth))
    except EvaluationError:
        return None
    return Scene(load_surface(drape), truth_surface, load_body(setup.mesh, setup.labels, setup.measurements))


def color_by_distance(surface: Surface, other: Surface, max_distance_cm: float) -> FloatArray:
    """Return each vertex's RGB color, from 0 to 255, for its distance to `other`."""
    from simyard.garment.geometry.chamfer import compute_surface_distances

    rgba: FloatArray = DISTANCE_COLORS(compute_surface_distances(surface.vertices, other) / max_distance_cm)
    return 255 * rgba[:, :3]


def encode_gltf(scene: Scene, max_distance_cm: float) -> bytes:
    """Return a binary glTF file, in metres, with the nodes `body`, `ground_truth` and `drape`."""
    import trimesh

    from simyard.garment.geometry.rendering import BODY_RGB

    layers: dict[str, tuple[Surface, Any]] = {
        "body": (scene.body.surface, BODY_RGB),
        "ground_truth": (scene.truth, _TRUTH_RGB),
        "drape": (scene.drape, color_by_distance(scene.drape, scene.truth, max_distance_cm)),
    }
    document = trimesh.Scene()
    for name, ((vertices_cm, faces), rgb) in layers.items():
        linear_rgb = 255 * (np.broadcast_to(rgb, vertices_cm.shape) / 255) ** _DISPLAY_GAMMA  # As glTF requires.
        mesh = trimesh.Trimesh(vertices_cm / 100, faces, vertex_colors=linear_rgb.astype(np.uint8), process=False)
        document.add_geometry(mesh, node_name=name, geom_name=name)
    file = io.BytesIO()
    document.export(file, "glb", tree_postprocessor=_add_double_sided_material)
    return file.getvalue()


def _add_double_sided_material(tree: dict[str, Any]) -> None:
    """Replace glTF's default material, which is metallic and hides the inside of the cloth."""
    tree["materials"] = [{"doubleSided": True, "pbrMetallicRoughness": {"metallicFactor": 0.0}}]
    for mesh in tree["meshes"]:
        mesh["primitives"][0]["material"] = 0
