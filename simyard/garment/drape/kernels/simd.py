"""Loop and memory access helpers, in the forms that Warp's CPU compiler turns into SIMD code."""

# mypy: ignore-errors

import warp as wp

GPU_LANE_COUNT = wp.constant(8192)

MODULE_OPTIONS = {
    "enable_backward": False,
    "fast_math": True,
    "max_unroll": 4,
    "cpu_compiler_flags": (
        f"{wp.config.cpu_compiler_flags} -mllvm=-slp-recursion-max-depth=12 -fno-vectorize "
        "-ffp-contract=fast -fno-signed-zeros -menable-no-nans -Wno-nan-infinity-disabled"
    ),
}

SimdVector = wp.types.vector(5, float)
"""Four components and an unused fifth. The x86-64 ABI would split a `wp.vec4` argument over two registers."""


@wp.func
def get_lane_count() -> int:
    """Return the number of threads per slot, as a compile-time constant. Only a GPU has blocks of several threads."""
    return wp.where(wp.block_dim() > 1, GPU_LANE_COUNT, 1)


@wp.func
def assume_non_negative(index: int) -> int:
    """Return a non-negative index unchanged, in a form that lets the compiler drop Warp's negative-index check."""
    return index & 0x7FFFFFFF


@wp.func
def load_simd(vectors: wp.array[wp.vec4], index: int) -> SimdVector:
    components = wp.array(ptr=vectors.ptr, shape=(0, 4), dtype=float)
    return SimdVector(components[index, 0], components[index, 1], components[index, 2], components[index, 3], 0.0)


@wp.func
def store_simd(vectors: wp.array[wp.vec4], index: int, vector: SimdVector) -> None:
    components = wp.array(ptr=vectors.ptr, shape=(0, 4), dtype=float)
    for k in range(4):
        components[index, k] = vector[k]


@wp.func
def load_xyz(vectors: wp.array[wp.vec4], index: int) -> wp.vec3:
    vector = load_simd(vectors, index)
    return wp.vec3(vector[0], vector[1], vector[2])


@wp.func
def dot_xyz(first: SimdVector, second: SimdVector) -> float:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


@wp.func
def to_simd(vector: wp.vec3) -> SimdVector:
    return SimdVector(vector[0], vector[1], vector[2], 0.0, 0.0)
