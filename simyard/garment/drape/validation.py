"""The success criteria of a drape."""

from dataclasses import dataclass

import numpy as np

from simyard.garment.config import SimProps
from simyard.garment.drape.attachments import assign_layers
from simyard.garment.drape.solver import StageResult
from simyard.garment.drape.wear import ClothState, describe_piece, find_unworn_piece
from simyard.garment.geometry.arrays import compute_norms

_MAX_STRETCH = 2.5
_MAX_OVERSTRETCHED_FRACTION = 0.01


@dataclass(frozen=True)
class ValidationResult:
    """The outcome of validating a drape."""

    fails: dict[str, str]
    """The reason for each of GarmentCode's fail keys that applies; empty if the drape passed."""
    body_intersection_count: int
    self_intersection_count: int
    """Both counts are of edges, scaled to a 1 cm mesh."""


def validate_drape(
    cloth: ClothState, result: StageResult, props: SimProps, *, is_over_budget: bool
) -> ValidationResult:
    """Check the last stage's result for equilibrium, body intersections and self-intersections.

    Args:
        cloth: The garment at the result's positions.
        result: Of a stage that looked for intersections.
        props: The limits.
        is_over_budget: Whether the work budget gave the stage fewer frames than `max_sim_steps` does.
    """
    if result.intersections is None:
        return ValidationResult({"crashes": "the simulation diverged: a position is not finite"}, 0, 0)
    body_count, self_count = (round(int(flags.sum()) * cloth.mesh.resolution_cm) for flags in result.intersections)

    fails = {}
    if reason := _find_equilibrium_failure(cloth, result, props, is_over_budget):
        fails["static_equilibrium"] = reason
    if body_count > (limit := props.max_body_collisions):
        fails["cloth_body_intersection"] = f"{body_count:,} edges are in the body; the limit is {limit}"
    if self_count > (limit := props.max_self_collisions):
        fails["cloth_self_intersection"] = f"{self_count:,} edges cross the cloth; the limit is {limit}"
    return ValidationResult(fails, body_count, self_count)


def _find_equilibrium_failure(
    cloth: ClothState, result: StageResult, props: SimProps, is_over_budget: bool
) -> str | None:
    mesh = cloth.mesh
    if result.fallen_layer is not None:
        return f"{describe_piece(cloth, assign_layers(mesh) == result.fallen_layer)} fell off"
    if not result.is_at_rest:
        cause = ", which exhausts the work budget at this size" if is_over_budget else ""
        return f"still moving after {result.end_frame:,.0f} frames{cause}"
    start_cm, end_cm = cloth.positions_cm[mesh.edges.T]
    max_lengths_cm = _MAX_STRETCH * np.maximum(mesh.rest_lengths_cm, mesh.resolution_cm)
    is_overstretched = compute_norms(end_cm - start_cm) > max_lengths_cm
    if is_overstretched.mean() > _MAX_OVERSTRETCHED_FRACTION:
        return f"the garment is torn: {is_overstretched.sum():,} edges are over {_MAX_STRETCH:g} times their length"
    touches_body = result.body_distances_cm <= props.options.body_collision_thickness + mesh.resolution_cm
    if not touches_body.any():
        return "the garment fell off: it does not touch the body"
    return find_unworn_piece(cloth, touches_body)
