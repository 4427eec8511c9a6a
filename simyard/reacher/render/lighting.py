"""MuJoCo's lighting of a vertex, and colours packed as three 10-bit fields, of which four add without a carry."""

from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from simyard.reacher.render.shapes import (
    ONE,
    ZERO,
    add_scaled,
    dot,
    limit_above,
    limit_below,
    normalize,
    real,
    scale,
)
from simyard.runtime.jit.decorators import inline_function
from simyard.runtime.jit.vectors import Vector

# The camera, its image in the floor and the spotlight all lie on the z axis.
CAMERA_Z, MIRROR_Z, LIGHT_Z = real(0.75), real(-0.75), real(1)
REFLECTANCE = real(0.2)

int32 = cast(type[int], np.int32)
FIELD_BITS = 10
FIELD_ONES = 1 | 1 << FIELD_BITS | 1 << 2 * FIELD_BITS
"""Level 1 in every channel of a packed colour."""


@inline_function
def _limit_to_one(a: Vector) -> Vector:
    return limit_above(a[0], ONE), limit_above(a[1], ONE), limit_above(a[2], ONE)


@inline_function
def pack_colour(colour: Vector) -> int:
    """Clamp a colour to the range from 0 to 1, round it to 8 bits and pack it."""
    positive = limit_below(colour[0], ZERO), limit_below(colour[1], ZERO), limit_below(colour[2], ZERO)
    red, green, blue = scale(_limit_to_one(positive), real(255))
    return int32(int32(np.rint(red)) | int32(np.rint(green)) << FIELD_BITS | int32(np.rint(blue)) << 2 * FIELD_BITS)


def pack_image(image: NDArray[np.uint8]) -> NDArray[np.int32]:
    """Pack each pixel of an image whose first axis is the channel."""
    red, green, blue = image.astype(np.int32)
    packed: NDArray[np.int32] = red | green << FIELD_BITS | blue << 2 * FIELD_BITS
    return packed


@inline_function
def saturate_colour(total: int) -> int:
    """Limit each channel of a sum of packed colours to 255."""
    overflows = (total >> 8 | total >> 9) & FIELD_ONES
    return int32((total | overflows * 255) & FIELD_ONES * 255)


class Illumination(NamedTuple):
    """Unit vectors at a point: to each light, and halfway between that and the eye."""

    to_headlight: Vector
    headlight_halfway: Vector
    to_spotlight: Vector
    spotlight_halfway: Vector
    spot_attenuation: float


@inline_function
def compute_illumination(position: Vector, eye: Vector, light_position: Vector, up: Vector) -> Illumination:
    to_eye = normalize(add_scaled(eye, position, -ONE))
    to_light = normalize(add_scaled(light_position, position, -ONE))
    halfways = normalize(add_scaled(up, to_eye, ONE)), normalize(add_scaled(to_light, to_eye, ONE))
    return Illumination(up, halfways[0], to_light, halfways[1], dot(to_light, up) ** 10)


@inline_function
def _compute_phong_terms(normal: Vector, to_light: Vector, halfway: Vector) -> tuple[float, float]:
    """Return the diffuse and specular factors."""
    # A smaller specular term is too faint to show, and its power would be a slow denormal number.
    diffuse, specular = dot(normal, to_light), limit_below(dot(normal, halfway), real(0.5)) ** 64
    return (diffuse, specular) if diffuse >= ZERO else (ZERO, ZERO)


@inline_function
def _apply_material(colour: Vector, diffuse: float, specular: float) -> Vector:
    return _limit_to_one(add_scaled((specular, specular, specular), colour, diffuse))


@inline_function
def shade_vertex(normal: Vector, colour: Vector, light: Illumination, mirrored: bool) -> tuple[Vector, Vector]:
    """Return a vertex's colour under the headlight and under the spotlight. A reflection has both in the first."""
    head_diffuse, head_specular = _compute_phong_terms(normal, light.to_headlight, light.headlight_halfway)
    spot_diffuse, spot_specular = _compute_phong_terms(normal, light.to_spotlight, light.spotlight_halfway)
    head_diffuse, head_specular = real(0.4) + real(0.8) * head_diffuse, real(0.05) * head_specular
    spot_diffuse *= real(0.7) * light.spot_attenuation
    spot_specular *= real(0.15) * light.spot_attenuation
    if mirrored:
        head_diffuse, head_specular = REFLECTANCE * (head_diffuse + spot_diffuse), head_specular + spot_specular
    return _apply_material(colour, head_diffuse, head_specular), _apply_material(colour, spot_diffuse, spot_specular)
