"""3D vectors as tuples, which Numba keeps in registers."""

from simyard.runtime.jit.decorators import inline_function

Vector = tuple[float, float, float]


@inline_function
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline_function
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
