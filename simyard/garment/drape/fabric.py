"""Resolution-independent masses, spring weights and bending coefficients for a mesh and a material."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simyard.garment.config import Material
from simyard.garment.geometry.arrays import FloatArray, IndexArray
from simyard.garment.pattern.meshing import GarmentMesh
from simyard.garment.pattern.triangulation import VERTEX_DENSITY

FRAMES_PER_S = 60
SUBSTEPS_PER_TICK = 5

REFERENCE_SUBSTEP_S = 1 / 600
_MIN_SUBSTEP_RATE_CM_PER_S = 270.0
_MIN_REFINING_RATE_CM_PER_S = 210.0
_MIN_RELATIVE_MASS = 0.5
_MAX_SOFT_BENDING_RESPONSE = 0.02
_NEXT_CORNER, _PREVIOUS_CORNER = [1, 2, 0], [2, 0, 1]
_TYPICAL_HINGE_WEIGHT = 6.4
_BENDING_STIFFNESS_SCALE = 0.55
"""Torque per radian per unit of GarmentCode's bending stiffness, estimated from its drape of a stiff dress."""


@dataclass(frozen=True)
class Fabric:
    """A material discretized at one resolution."""

    material: Material
    resolution_cm: float
    is_refining: bool = False
    """Whether the garment is already draped, and so moves slowly."""

    @property
    def density(self) -> float:
        """Mass per cm2."""
        return self.material.fabric_density + self.material.fabric_thickness * VERTEX_DENSITY

    @property
    def vertex_mass(self) -> float:
        return self.density * self.resolution_cm**2 / VERTEX_DENSITY

    @property
    def spring_stiffness(self) -> float:
        """The effective value of `spring_ke` in GarmentCode, whose single XPBD pass per substep softens springs."""
        return 1 / (1 / self.material.spring_ke + 2 * VERTEX_DENSITY / self.density * REFERENCE_SUBSTEP_S**2)

    @property
    def substep_s(self) -> float:
        """The longest substep at which one pass reaches the full spring stiffness and contacts remain stable."""
        min_rate_cm_per_s = _MIN_REFINING_RATE_CM_PER_S if self.is_refining else _MIN_SUBSTEP_RATE_CM_PER_S
        max_substep_s = self.resolution_cm / min_rate_cm_per_s
        return min(math.sqrt(self.vertex_mass / self.spring_stiffness), max_substep_s)

    @property
    def tick_frames(self) -> float:
        """The duration of one tick, in frames."""
        return SUBSTEPS_PER_TICK * self.substep_s * FRAMES_PER_S

    @property
    def bends_every_substep(self) -> bool:
        """Whether bending is solved every substep. For soft cloth, once per tick is sufficient."""
        tick_s = SUBSTEPS_PER_TICK * self.substep_s
        response = self.material.garment_edge_ke * tick_s**2 * _TYPICAL_HINGE_WEIGHT / self.resolution_cm**2
        return response / self.vertex_mass > _MAX_SOFT_BENDING_RESPONSE


class HingeArrays(NamedTuple):
    """Bending constraints. `corners` and `weights` have shape (hinge_count, 4), with the shared edge first."""

    corners: IndexArray
    weights: FloatArray
    stiffness: FloatArray
    damping: FloatArray


def compute_inverse_masses(mesh: GarmentMesh, fabric: Fabric) -> FloatArray:
    """Return each vertex's inverse mass. Masses have a lower bound, which stabilizes very small triangles."""
    masses = np.bincount(mesh.faces.ravel(), np.repeat(mesh.face_areas_cm2, 3), mesh.vertex_count) * fabric.density / 3
    return 1 / np.maximum(masses, _MIN_RELATIVE_MASS * fabric.vertex_mass)


def compute_spring_weights(mesh: GarmentMesh, fabric: Fabric, inverse_mass: FloatArray) -> FloatArray:
    """Return the fraction of a spring's length error that each end corrects per substep, shape (2, edge_count)."""
    end_inverse_masses = inverse_mass.take(mesh.edges.T)
    # In a Gauss-Seidel pass, on average half of a spring's neighbors are corrected before it.
    compliance = 1 / (fabric.spring_stiffness * fabric.substep_s**2) + end_inverse_masses.sum(axis=0) / 2
    weights: FloatArray = end_inverse_masses / np.maximum(compliance, end_inverse_masses.sum(axis=0))
    return weights


def compute_min_altitudes_cm(mesh: GarmentMesh) -> FloatArray:
    """Return, for each vertex, the minimum rest altitude of its faces."""
    min_altitudes, altitudes = np.full(mesh.vertex_count, np.inf), _compute_altitudes_cm(mesh)[0]
    np.minimum.at(min_altitudes, mesh.faces.T.ravel(), np.tile(altitudes.min(axis=0), 3))
    return min_altitudes


@lru_cache(maxsize=1)
def _compute_altitudes_cm(mesh: GarmentMesh) -> tuple[FloatArray, FloatArray]:
    """Return each corner's rest altitude, and its foot as a fraction of the opposite edge, shape (3, face_count)."""
    base_sq = (mesh.rest_lengths_cm**2).take(mesh.face_edges.T)
    start_sq = base_sq[_PREVIOUS_CORNER]
    foot_fractions = (base_sq + start_sq - base_sq[_NEXT_CORNER]) / (2 * base_sq)
    return np.sqrt(np.maximum(start_sq - foot_fractions**2 * base_sq, 1e-12)), foot_fractions


def build_hinges(mesh: GarmentMesh, fabric: Fabric, inverse_mass: FloatArray) -> HingeArrays:
    """Build a bending constraint for each interior edge, including seams, clamped for stability."""
    face_indices, corner_indices = np.divmod(mesh.opposite_corners, 3)
    entries, faces = corner_indices * len(mesh.faces) + face_indices, mesh.faces.T
    starts, ends = faces[_NEXT_CORNER].take(entries), faces[_PREVIOUS_CORNER].take(entries[0])
    altitudes, foot_fractions = (values.take(entries) for values in _compute_altitudes_cm(mesh))
    foot_fractions[1] = np.where(starts[0] == starts[1], foot_fractions[1], 1 - foot_fractions[1])

    corners = np.vstack([starts[0], ends, faces.take(entries)])
    apex_weights = 1 / altitudes
    end_weights = -(foot_fractions * apex_weights).sum(axis=0)
    weights = np.vstack([-apex_weights.sum(axis=0) - end_weights, end_weights, apex_weights])
    # Mass splitting: dividing each vertex's mass among its hinges prevents their sum from overshooting.
    split_inverse_masses = inverse_mass * np.bincount(corners.ravel(), minlength=len(inverse_mass))
    stability_limits = 1 / (weights**2 * split_inverse_masses.take(corners)).sum(axis=0)
    substep_count = 1 if fabric.bends_every_substep else SUBSTEPS_PER_TICK
    interval_s = substep_count * fabric.substep_s
    stiffness = (
        np.minimum(_BENDING_STIFFNESS_SCALE * fabric.material.garment_edge_ke * interval_s**2, stability_limits)
        / substep_count
    )
    damping = np.minimum(_BENDING_STIFFNESS_SCALE * fabric.material.garment_edge_kd * interval_s, stability_limits)
    return HingeArrays(corners.T, weights.T, stiffness, damping)
