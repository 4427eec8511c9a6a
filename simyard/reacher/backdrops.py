"""Compare the fast renderer's empty scenes with MuJoCo's: `python -m simyard.reacher.backdrops`. It needs GL."""

from collections.abc import Iterator
from itertools import product
from typing import get_args

from simyard.reacher.config import Floor, RenderConfig
from simyard.reacher.render import compute_psnr, render

_SIZES_PX = (32, 64, 224, 512)


def _compare_backdrops() -> Iterator[str]:
    for floor, size_px in product(get_args(Floor), _SIZES_PX):
        actual, expected = (
            render([[0, 0]], RenderConfig(renderer=renderer, floor=floor, size_px=size_px)).background
            for renderer in ("fast", "mujoco")
        )
        psnr_db = compute_psnr(actual, expected)
        yield f"{floor} floor at {size_px} px: {f'{psnr_db:.1f} dB' if psnr_db else 'identical'}"


if __name__ == "__main__":
    for line in _compare_backdrops():
        print(line)
