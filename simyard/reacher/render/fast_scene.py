"""A scene prepared for the fast renderer: its arena and background are drawn once, and then any number of poses."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from simyard.reacher.config import RenderConfig
from simyard.reacher.frames import Frames
from simyard.reacher.render.arena import draw_arena
from simyard.reacher.render.lighting import pack_image
from simyard.reacher.render.raycast import RAY_BUFFER_DTYPE, render_frames
from simyard.runtime.progress import raise_if_cancelled

_OUTPUT_PIXEL_CAPACITY = 1 << 19


class FastScene:
    """Draws poses in one scene. Several threads may share it."""

    def __init__(self, config: RenderConfig) -> None:
        self._parameters = np.array([*config.arm_color, *config.target_color, *(config.target or (math.nan, math.nan))])
        self._arena = draw_arena(config)
        self._set_background(np.zeros((3, config.size_px, config.size_px), np.uint8))
        [empty_frames] = self.draw_poses(np.zeros((1, 2)), has_arm=False)
        self._set_background(empty_frames[0])

    def _set_background(self, image: NDArray[np.uint8]) -> None:
        image.flags.writeable = False  # Every result shares it.
        self._background, self._packed_background = image, pack_image(image)

    def draw_poses(self, poses: NDArray[np.float64], *, has_arm: bool = True) -> list[Frames]:
        """Draw finite, contiguous `poses` [rad] in batches, between which a cancellation takes effect."""
        scratch, starts = np.zeros(3, RAY_BUFFER_DTYPE).view(np.recarray), np.empty(len(poses) + 1, np.int64)
        pixels, colours = np.empty(_OUTPUT_PIXEL_CAPACITY, np.uint32), np.empty((_OUTPUT_PIXEL_CAPACITY, 3), np.uint8)
        pixel_type, batches = np.min_scalar_type(self._packed_background.size - 1), []
        while len(poses):
            raise_if_cancelled()
            count = render_frames(
                poses, has_arm, self._parameters, self._arena, self._packed_background, scratch, starts, pixels, colours
            )
            poses, end = poses[count:], starts[count]
            arrays = starts[: count + 1].copy(), pixels[:end].astype(pixel_type), colours[:end].copy()
            batches.append(Frames(self._background, *arrays))
        return batches


load_scene = lru_cache(maxsize=4)(FastScene)
