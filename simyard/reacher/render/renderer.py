"""Rendering joint angles as frames, with either renderer."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simyard.errors import InputError
from simyard.reacher.config import MAX_ANGLE_RAD, RenderConfig
from simyard.reacher.frames import Frames, Images
from simyard.reacher.gl import require_gl
from simyard.runtime.devices import get_core_count
from simyard.runtime.optional_dependencies import require_dm_control
from simyard.runtime.progress import Progress, map_in_threads

_MUJOCO_BATCH_SIZE = 16
_MUJOCO_BATCH_TIMEOUT_S = 300
_MIN_FRAMES_PER_WORKER = 128


def render(poses: ArrayLike, render_config: RenderConfig | None = None, *, workers: int | None = None) -> Frames:
    """Draw the arm at each pose. Index the result for uint8 images: `[:]` has shape (n, 3, size, size), `[0]` is one.

    Args:
        poses: Shoulder and wrist angles [rad], shape (n, 2). They are neither wrapped nor held to the joint's limit.
        render_config: The renderer, size, floor, target and colours. Default: the fast renderer at 64 px.
        workers: Threads for the fast renderer, or processes for MuJoCo. Default: one for each core.
    """
    angles = np.ascontiguousarray(poses, np.float64)
    render_config = (render_config or RenderConfig()).select_fields(RenderConfig)
    if angles.ndim != 2 or angles.shape[1] != 2 or not len(angles):
        raise InputError(f"poses must have shape (n, 2) with n > 0, not {angles.shape}")
    if not (is_valid := np.abs(angles) < MAX_ANGLE_RAD).all():
        raise InputError(f"pose {np.argmin(is_valid.all(axis=1))} is not a pair of finite angles")
    draw = _draw_fast if render_config.renderer == "fast" else _draw_mujoco
    partitions = np.array_split(angles, min(workers or get_core_count(), -(-len(angles) // _MIN_FRAMES_PER_WORKER)))
    if len(partitions) == 1:
        return Frames.join(draw(angles, render_config))
    with ThreadPoolExecutor(len(partitions)) as pool:
        results = map_in_threads(pool, lambda partition: draw(partition, render_config), partitions)
    return Frames.join([batch for batches in results for batch in batches])


def _draw_fast(poses: NDArray[np.float64], render_config: RenderConfig) -> list[Frames]:
    from simyard.reacher.render.fast_scene import load_scene  # Numba takes half a second to import.

    return load_scene(render_config).draw_poses(poses)


def _draw_mujoco(poses: NDArray[np.float64], render_config: RenderConfig) -> list[Frames]:
    """Draw `poses` with MuJoCo in a child process, which isolates a GL driver that hangs or crashes."""
    require_dm_control("the mujoco renderer")
    progress = Progress("MuJoCo frames", len(poses))
    batches: list[Frames] = []
    with require_gl().start_child() as child:
        for first in range(0, len(poses), _MUJOCO_BATCH_SIZE):
            arguments = poses[first : first + _MUJOCO_BATCH_SIZE], render_config
            batches.append(
                child.call(
                    "simyard.reacher.render.mujoco_scene:draw_poses", *arguments, timeout_s=_MUJOCO_BATCH_TIMEOUT_S
                )
            )
            progress.advance(len(batches[-1]))
    return batches


def compute_psnr(images: Images, reference: Images) -> float | None:
    """Return the peak signal-to-noise ratio [dB] over all pixels, or None if the images are identical."""
    mean_square = float(np.square(images.astype(np.int16) - reference, dtype=np.int32).mean())
    return float(10 * np.log10(255**2 / mean_square)) if mean_square else None


def compute_fidelity(images: Images, reference: Images, background: NDArray[np.uint8]) -> dict[str, Any]:
    """Return the error against MuJoCo's `reference` in 8-bit levels. The arm is where it differs from `background`."""
    error = np.abs(images.astype(np.int16) - reference)
    arm = np.broadcast_to((reference != background).any(axis=1, keepdims=True), error.shape)
    return {
        "frames": len(images),
        "psnr_db": compute_psnr(images, reference),
        "arm_mae": float(error[arm].mean()) if arm.any() else 0.0,
        "pixels_off_per_frame": float((error.max(axis=1) > 8).sum() / len(images)),
        "max_error": int(error.max()),
    }
