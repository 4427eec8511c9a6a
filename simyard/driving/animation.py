"""Rendering of an episode on its map, beside the ego's raster and option mask."""

import io
import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from simyard.driving.definitions import DT_S, Array, Ending, LineKind
from simyard.driving.simulator import Simulator
from simyard.driving.simulator.kernels.neighbors import REPLAYED

_MAP_PX, _HEIGHT_PX, _PANEL_PX, _VIEW_PX = 560, 420, 180, 144
_OVERSAMPLING = 2
_MARGIN_M = 8.0
_MAX_FRAME_COUNT = 150
_BACKGROUND_COLOR, _FOREGROUND_COLOR, _MARKING_COLOR, _PATH_COLOR = "#ffffff", "#1c2430", "#c5ccd6", "#bcd7f5"
_TRAFFIC_COLOR, _EGO_COLOR, _RECORDED_COLOR = "#7b8794", "#1769d1", "#e08a00"
_BLOCKED_COLOR, _ALLOWED_COLOR, _SIMULATED_COLOR = "#d03030", "#58b87a", "#8e44ad"


class FrameRenderer:
    """Renders the states of one ego vehicle as images."""

    def __init__(self, simulator: Simulator, vehicle: int) -> None:
        self._simulator, scene = simulator, simulator.scene
        self._track = scene.get_track(vehicle)
        path = np.c_[self._track["x"], self._track["y"]]
        self._center = (path.min(axis=0) + path.max(axis=0)) / 2
        span_m = np.maximum(np.ptp(path, axis=0) + 2 * _MARGIN_M, 60)
        self._size = np.array([_MAP_PX, _HEIGHT_PX]) * _OVERSAMPLING
        self._px_per_m = (self._size / span_m).min()
        self._font = ImageFont.load_default(13)
        self._map = Image.new("RGB", tuple(self._size.tolist()), _BACKGROUND_COLOR)
        draw = ImageDraw.Draw(self._map)
        draw.line(self._to_pixels(path), _PATH_COLOR, 3 * _OVERSAMPLING)
        for kinds, color in (
            ([LineKind.MARKING], _MARKING_COLOR),
            ([LineKind.CURB, LineKind.BARRIER], _FOREGROUND_COLOR),
        ):
            for segment in scene.get_segments(scene.vehicles["location"][vehicle], kinds):
                draw.line(self._to_pixels(segment.reshape(2, 2)), color, _OVERSAMPLING)

    def render_frame(self, state: Array) -> Image.Image:
        """Render a state array of length 1."""
        image = Image.new("RGB", (_MAP_PX + _PANEL_PX, _HEIGHT_PX), _BACKGROUND_COLOR)
        image.paste(self._render_road(state).reduce(_OVERSAMPLING))
        draw, left = ImageDraw.Draw(image), _MAP_PX + (_PANEL_PX - _VIEW_PX) // 2
        ending = Ending(state["ending"][0])
        lines = [
            (f"{state['steps'][0] * DT_S:.1f} s, {state['v'][0]:.1f} m/s", _FOREGROUND_COLOR),
            (
                f"ego: {ending.name.lower()}" if ending else "ego",
                _BLOCKED_COLOR if ending == Ending.COLLISION else _EGO_COLOR,
            ),
            ("as recorded", _RECORDED_COLOR),
        ]
        if not self._simulator.scene.is_replayed:
            lines.append(("same driver", _SIMULATED_COLOR))
        elif self._simulator.rules.traffic == "reactive":
            lines.append(("reacting", _SIMULATED_COLOR))
        for line, (text, color) in enumerate(lines):
            draw.text((left, 4 + 17 * line), text, color, self._font)
        draw.text((left, 74), "Raster", _FOREGROUND_COLOR, self._font)
        view = Image.fromarray(self._simulator.render_rasters(state)[0, 0])
        image.paste(view.resize((_VIEW_PX, _VIEW_PX), Image.Resampling.NEAREST), (left, 92))
        draw.text((left, 248), "Allowed options", _FOREGROUND_COLOR, self._font)
        self._draw_mask(draw, self._simulator.compute_masks(state)[0], left, 284)
        return image

    def _render_road(self, state: Array) -> Image.Image:
        vehicles, road, step_count = self._simulator.scene.vehicles, self._map.copy(), state["steps"][0]
        ego, draw = vehicles[state["vehicle"][0]], ImageDraw.Draw(road)
        for other in self._simulator.list_neighbors(state):
            corners = self._compute_corners(vehicles[other["vehicle"]], other["x"], other["y"], other["heading"])
            draw.polygon(corners, _TRAFFIC_COLOR if other["column"] == REPLAYED else _SIMULATED_COLOR)
        for row in self._track[step_count : step_count + 1]:
            corners = self._compute_corners(ego, row["x"], row["y"], row["heading"])
            draw.line([*corners, corners[0]], _RECORDED_COLOR, 2 * _OVERSAMPLING)
        color = _BLOCKED_COLOR if state["ending"][0] == Ending.COLLISION else _EGO_COLOR
        draw.polygon(self._compute_corners(ego, *self._simulator.compute_poses(state)[0]), color)
        return road

    def _draw_mask(self, draw: ImageDraw.ImageDraw, mask: Array, left: int, top: int) -> None:
        speeds, durations = self._simulator.rules.option_speeds_mps, self._simulator.rules.option_steps
        label_px = 44
        width, height = (_VIEW_PX - label_px) / len(durations), min(120 / len(speeds), 24)
        for column, steps in enumerate(durations):
            if width > 30 or column in (0, len(durations) - 1):
                draw.text(
                    (left + label_px + width * column, top - 16), f"{steps * DT_S:g} s", _FOREGROUND_COLOR, self._font
                )
        for row, (speed, allowed) in enumerate(zip(speeds, mask.reshape(len(speeds), -1), strict=True)):
            y = top + height * row
            if row % math.ceil(14 / height) == 0:
                draw.text((left, y + 2), f"{speed:g} m/s", _FOREGROUND_COLOR, self._font)
            for column, is_allowed in enumerate(allowed):
                x = left + label_px + width * column
                draw.rectangle((x, y, x + width - 3, y + height - 3), _ALLOWED_COLOR if is_allowed else _BLOCKED_COLOR)

    def _compute_corners(self, vehicle: np.void, x: float, y: float, heading: float) -> list[tuple[float, float]]:
        box = np.array([1, -1, -1, 1]) * vehicle["half_length"] + np.array([1j, 1j, -1j, -1j]) * vehicle["half_width"]
        corners = complex(x, y) + box * np.exp(1j * heading)
        return self._to_pixels(np.c_[corners.real, corners.imag])

    def _to_pixels(self, points: Array) -> list[tuple[float, float]]:
        return [(x, y) for x, y in (self._size / 2 + (points - self._center) * (1, -1) * self._px_per_m).tolist()]


def _build_palette() -> Image.Image:
    """Return six shades of each color. A shared palette lets the GIF store only the changed pixels."""
    colors = [_FOREGROUND_COLOR, _MARKING_COLOR, _PATH_COLOR, _TRAFFIC_COLOR, _EGO_COLOR, _RECORDED_COLOR]
    colors += [_BLOCKED_COLOR, _ALLOWED_COLOR, _SIMULATED_COLOR, "#000000"]
    rgb_values = np.array([Image.new("RGB", (1, 1), color).getpixel((0, 0)) for color in colors])
    shades = 255 - (255 - rgb_values) * np.linspace(0, 1, 7)[1:, None, None]
    palette = Image.new("P", (1, 1))
    palette.putpalette([255, 255, 255, *shades.round().astype(int).ravel().tolist()])
    return palette


def render_animation(simulator: Simulator, states: Array) -> bytes:
    """Return one episode's states as a GIF at twice real speed, or faster if the episode is long."""
    renderer, palette = FrameRenderer(simulator, states["vehicle"][0]), _build_palette()
    state_indices = np.arange(len(states))[:: -max(2, math.ceil(len(states) / _MAX_FRAME_COUNT))][::-1]
    frames = [
        renderer.render_frame(states[[row]]).quantize(palette=palette, dither=Image.Dither.NONE)
        for row in state_indices
    ]
    gif, durations_ms = io.BytesIO(), [100] * (len(frames) - 1) + [1500]
    frames[0].save(gif, "GIF", save_all=True, append_images=frames[1:], duration=durations_ms, loop=0)
    return gif.getvalue()
