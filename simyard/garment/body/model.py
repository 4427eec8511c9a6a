"""The body model: surface, measurements and part labels."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from hashlib import sha256
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from simyard.garment.geometry.arrays import FloatArray, IndexArray, Surface


class BodyPart(IntEnum):
    """The region of a body that a vertex, or a panel, belongs to."""

    BODY = 0
    LEFT_ARM = 1
    RIGHT_ARM = 2
    LEFT_LEG = 3
    RIGHT_LEG = 4
    LEGS = 5
    """Both legs; used for skirt panels, never for body vertices."""
    FACE_INTERNAL = 6


Length = Annotated[float, Field(gt=0, le=1_000, allow_inf_nan=False)]


class Measurements(BaseModel):
    """The GarmentCode body measurements that position the attachments [cm]."""

    model_config = ConfigDict(frozen=True)

    height: Length
    head_l: Length
    """From the crown to the nape."""
    waist_line: Length
    """From the nape to the waist."""
    armscye_depth: Length
    """From the nape to the armpit."""
    neck_w: Length

    @property
    def nape_height_cm(self) -> float:
        return self.height - self.head_l

    @property
    def armpit_height_cm(self) -> float:
        return self.nape_height_cm - self.armscye_depth

    @property
    def waist_height_cm(self) -> float:
        return self.nape_height_cm - self.waist_line

    @model_validator(mode="after")
    def _validate_proportions(self) -> Self:
        for name, length in self:
            if name != "height" and not self.height / 100 < length < self.height / 2:
                raise ValueError(f"cannot have a {name} of {length:g} and a height of {self.height:g}: both are in cm")
        return self


@dataclass(frozen=True, eq=False)
class Body:
    """A closed, outward-facing surface on or above y = 0. Equality and hashing are by content."""

    name: str
    vertices_cm: FloatArray
    faces: IndexArray
    vertex_parts: IndexArray
    """Each vertex's `BodyPart`, shape (vertex_count,)."""
    measurements: Measurements
    lift_cm: float = 0.0
    """The y offset that was applied to raise the body to y = 0. Garments get the same offset."""

    @property
    def surface(self) -> Surface:
        return Surface(self.vertices_cm, self.faces)

    def lift_points(self, points_cm: FloatArray) -> FloatArray:
        """Return a copy of a pattern's placed points, shape (..., 3), in this body's frame."""
        return np.asarray(points_cm + np.array([0.0, self.lift_cm, 0.0]))

    @cached_property
    def digest(self) -> str:
        """A hash of everything about the body that affects a drape."""
        digest = sha256(f"{self.measurements.model_dump_json()} {self.lift_cm}".encode())
        for array in (self.vertices_cm, self.faces, self.vertex_parts):
            digest.update(array.tobytes())
        return digest.hexdigest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Body) and other.digest == self.digest
