"""Four GarmentCode specifications that fit the mannequin."""

import json
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

Point = tuple[float, float]


class Edge(NamedTuple):
    """An outline edge, which ends at the start of the next one."""

    name: str
    start: Point
    curvature: float = 0.0
    """The control point's offset to the left of the edge, as a fraction of its length."""
    label: str | None = None


class _SpecificationBuilder:
    """Builds a specification from outlines that are counter-clockwise when seen from the front."""

    def __init__(self) -> None:
        self._panels: dict[str, Any] = {}
        self._edges: dict[str, dict[str, Any]] = {}
        self._stitches: list[Any] = []

    def add_panel(
        self,
        name: str,
        outline: list[Edge],
        label: str,
        translation: tuple[float, float, float],
        rotation_degrees: float = 0.0,
    ) -> None:
        """Add a panel. It is mirrored if its name contains `right`, and faces backward if placed at negative z."""
        mirror = -1 if "right" in name else 1
        winding = 1 if (mirror > 0) == (translation[2] > 0) else -1
        edges: list[Any] = []
        for index, edge in list(enumerate(outline))[::winding]:
            self._edges[f"{name}.{edge.name}"] = {"panel": name, "edge": len(edges)}
            curvature = {"type": "quadratic", "params": [[0.5, edge.curvature * mirror * winding]]}
            optional_keys = ({"curvature": curvature} if edge.curvature else {}) | (
                {"label": edge.label} if edge.label else {}
            )
            edges.append({"endpoints": [index, (index + 1) % len(outline)][::winding]} | optional_keys)
        self._panels[name] = {
            "vertices": [[mirror * edge.start[0], edge.start[1]] for edge in outline],
            "edges": edges,
            "rotation": [0, 0, mirror * rotation_degrees],
            "translation": [mirror * translation[0], *translation[1:]],
            "label": label,
        }

    def add_stitch(self, first: str, second: str) -> None:
        """Stitch two edges, each named as `panel.edge`."""
        self._stitches.append([self._edges[first], self._edges[second]])

    def stitch_front_to_back(self, panel: str, *edges: str) -> None:
        for edge in edges:
            self.add_stitch(f"{panel}_front.{edge}", f"{panel}_back.{edge}")

    def stitch_left_to_right(self, panel: str, edge: str) -> None:
        for face in _FACE_SIGNS:
            self.add_stitch(f"{panel}_left_{face}.{edge}", f"{panel}_right_{face}.{edge}")

    def to_json(self) -> str:
        properties = {"curvature_coords": "relative", "normalized_edge_loops": True, "units_in_meter": 100}
        return json.dumps({"pattern": {"panels": self._panels, "stitches": self._stitches}, "properties": properties})


_FACE_SIGNS = {"front": 1, "back": -1}
_SIDES = ("left", "right")
_WAIST_LABEL = "lower_interface"


def _add_bodice(builder: _SpecificationBuilder, lower_edges: list[Edge]) -> None:
    for side in _SIDES:
        for face, z_sign in _FACE_SIGNS.items():
            upper_edges = [
                Edge("armhole", (25.5, 123), curvature=0.25),
                Edge("shoulder", (18.5, 143.5)),
                Edge("neck", (9, 147.5), curvature=0.35, label=f"{side}_collar"),
                Edge("centre", (0, 138 if face == "front" else 144)),
            ]
            builder.add_panel(f"bodice_{side}_{face}", lower_edges + upper_edges, "body", (0, 0, 24 * z_sign))
        builder.stitch_front_to_back(f"bodice_{side}", "side", "shoulder")
    builder.stitch_left_to_right("bodice", "centre")


def _add_tube(builder: _SpecificationBuilder, name: str, outline: list[Edge], label: str, height_cm: float) -> None:
    """Add four identical panels, stitched along their `side` and `centre` edges."""
    for side in _SIDES:
        for face, z_sign in _FACE_SIGNS.items():
            builder.add_panel(f"{name}_{side}_{face}", outline, label, (0, height_cm, 18 * z_sign))
        builder.stitch_front_to_back(f"{name}_{side}", "side")
    builder.stitch_left_to_right(name, "centre")


def _add_top(builder: _SpecificationBuilder) -> None:
    _add_bodice(builder, [Edge("hem", (0, 92)), Edge("side", (28, 92))])
    sleeve = [
        Edge("under", (9, -18.5)),
        Edge("cuff", (23, -17)),
        Edge("over", (23, 0)),
        Edge("cap", (0, 0), curvature=0.1),
    ]
    for side in _SIDES:
        for face, z_sign in _FACE_SIGNS.items():
            builder.add_panel(f"sleeve_{side}_{face}", sleeve, "arm", (27, 141, 15 * z_sign), rotation_degrees=-45)
            builder.add_stitch(f"sleeve_{side}_{face}.cap", f"bodice_{side}_{face}.armhole")
        builder.stitch_front_to_back(f"sleeve_{side}", "over", "under")


def _add_skirt(builder: _SpecificationBuilder) -> None:
    """Add a flared skirt gathered onto a waistband."""
    skirt = [
        Edge("hem", (0, -48), curvature=-0.15),
        Edge("side", (51, -35)),
        Edge("waist", (25, 5), curvature=0.12),
        Edge("centre", (0, 0)),
    ]
    band = [
        Edge("lower", (0, 0)),
        Edge("side", (18.6, 0)),
        Edge("top", (18.3, 4), label=_WAIST_LABEL),
        Edge("centre", (0, 4)),
    ]
    _add_tube(builder, "skirt", skirt, "leg", 99)
    _add_tube(builder, "band", band, "body", 105)
    for side, face in product(_SIDES, _FACE_SIGNS):
        builder.add_stitch(f"band_{side}_{face}.lower", f"skirt_{side}_{face}.waist")


def _add_trousers(builder: _SpecificationBuilder) -> None:
    outline = [
        Edge("hem", (3, 17)),
        Edge("side", (24, 17)),
        Edge("hip", (26.5, 86), curvature=-0.1),
        Edge("waist", (18.8, 107), label=_WAIST_LABEL),
        Edge("fly", (0, 107)),
        Edge("crotch", (0, 86), curvature=0.3),
        Edge("inseam", (-7, 75), curvature=0.06),
    ]
    for side in _SIDES:
        for face, z_sign in _FACE_SIGNS.items():
            builder.add_panel(f"pant_{side}_{face}", outline, "leg", (7.5, 0, 22 * z_sign))
        builder.stitch_front_to_back(f"pant_{side}", "side", "hip", "inseam")
    builder.stitch_left_to_right("pant", "fly")
    builder.stitch_left_to_right("pant", "crotch")


def _add_dress(builder: _SpecificationBuilder) -> None:
    """Add a sleeveless bodice with waist darts, and a flared skirt."""
    waist = [Edge("inner", (0, 107), label=_WAIST_LABEL), Edge("dart_up", (9, 107)), Edge("dart_down", (10.5, 121))]
    _add_bodice(builder, [*waist, Edge("outer", (12, 107), label=_WAIST_LABEL), Edge("side", (24, 107))])
    outline = [
        Edge("hem", (0, -60), curvature=-0.15),
        Edge("side", (52, -47)),
        Edge("outer", (20.5, 4), curvature=0.06),
        Edge("inner", (9, 0.7), curvature=0.04),
        Edge("centre", (0, 0)),
    ]
    _add_tube(builder, "skirt", outline, "leg", 100)
    for side, face in product(_SIDES, _FACE_SIGNS):
        bodice, skirt = f"bodice_{side}_{face}", f"skirt_{side}_{face}"
        builder.add_stitch(f"{bodice}.dart_up", f"{bodice}.dart_down")
        builder.add_stitch(f"{bodice}.inner", f"{skirt}.inner")
        builder.add_stitch(f"{bodice}.outer", f"{skirt}.outer")


_DESIGNS: dict[str, Callable[[_SpecificationBuilder], None]] = {
    "top": _add_top,
    "skirt": _add_skirt,
    "trousers": _add_trousers,
    "dress": _add_dress,
}
SAMPLES = tuple(_DESIGNS)


def sample_specification(*names: str) -> str:
    """Return the specification text of one of `SAMPLES`, or of an outfit such as `"top", "skirt"`."""
    builder = _SpecificationBuilder()
    for name in names:
        _DESIGNS[name](builder)
    return builder.to_json()
