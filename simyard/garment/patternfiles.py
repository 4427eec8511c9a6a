"""The schema and size limits of a GarmentCode `<id>_specification.json`."""

import glob
import json
from collections import Counter
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from simyard.errors import InputError

SPEC_SUFFIX = "_specification.json"

MAX_TEXT_BYTES = 2_000_000
MAX_OUTFIT_SIZE = 8
MAX_PANELS = 500
MAX_PANEL_EDGES = 200
MAX_EDGES = 4_000
MAX_PANEL_SIZE_CM = 1_000.0
MAX_OFFSET_CM = 2_000.0
MAX_VERTICES = 500_000

_KNOWN_LABELS = ("body", "arm", "leg", "lower_interface", "left_collar", "right_collar", "strapless_top")
_MAX_DISPLAY_LENGTH = 80
_MIN_KEY_SIMILARITY = 0.8
_MAX_COMPARED_KEYS = 20
"""Bounds the fuzzy matching of one object's unknown keys, which is slow."""


class PatternError(InputError):
    """The pattern is invalid. `fail_key` is GarmentCode's name for the kind of error."""

    def __init__(self, message: str, fail_key: str = "pattern_loading") -> None:
        super().__init__(message)
        self.fail_key = fail_key


class PatternSyntaxError(PatternError):
    """The text is not JSON."""


def describe_panel(panel: str, edge: int | None = None) -> str:
    """Return the description of a panel, or of one of its edges, for error messages."""
    return f"panel {panel[:_MAX_DISPLAY_LENGTH]!r}" + ("" if edge is None else f", edge {edge}")


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {value}")
    return value


def _upgrade_curvature(value: Any) -> Any:
    """Convert the legacy `[u, v]` form to a quadratic curve."""
    return ({"type": "quadratic", "params": [value]} if value else None) if isinstance(value, list) else value


def _normalize_label(label: str) -> str:
    """Ignore case and surrounding whitespace in the labels that affect a drape, which would otherwise be lost."""
    if (normalized := label.strip().lower()) in _KNOWN_LABELS:
        return normalized
    if not label.isprintable():
        raise ValueError(f"must be printable text, not {label[:_MAX_DISPLAY_LENGTH]!r}")
    return label


Label = Annotated[str, AfterValidator(_normalize_label)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Index = Annotated[int, BeforeValidator(_reject_boolean), Field(ge=0, le=MAX_EDGES)]
Point = tuple[Number, Number]


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True)


class _ExtensibleModel(_FrozenModel):
    """Ignores unknown keys, but rejects misspelled or misplaced known ones, which would change the garment."""

    @model_validator(mode="before")
    @classmethod
    def _reject_misspelled_keys(cls, value: Any) -> Any:
        unknown_keys = [key for key in value if key not in cls.model_fields] if isinstance(value, dict) else []
        for key in unknown_keys[:_MAX_COMPARED_KEYS]:
            display_key = key[:_MAX_DISPLAY_LENGTH]
            for known_key in get_close_matches(
                display_key.lower(), {*cls.model_fields, *_KEY_LOCATIONS}, 1, _MIN_KEY_SIMILARITY
            ):
                hint = (
                    f"did you mean {known_key!r}?"
                    if known_key in cls.model_fields
                    else f"{known_key!r} belongs {_KEY_LOCATIONS[known_key]}"
                )
                raise ValueError(f"cannot have the key {display_key!r}: {hint}")
        return value


class Quadratic(_FrozenModel):
    type: Literal["quadratic"]
    params: tuple[Point]


class Cubic(_FrozenModel):
    type: Literal["cubic"]
    params: tuple[Point, Point]


class Circle(_FrozenModel):
    type: Literal["circle"]
    params: tuple[Annotated[Number, Field(ge=0)], bool, bool]
    """The radius, whether the arc exceeds 180 degrees, and whether it bulges to the right of the edge's direction."""


class EdgeSpec(_FrozenModel):
    model_config = ConfigDict(extra="forbid")

    endpoints: tuple[Index, Index]
    curvature: Annotated[
        Annotated[Quadratic | Cubic | Circle, Field(discriminator="type")] | None, BeforeValidator(_upgrade_curvature)
    ] = None
    label: Label | None = None


class PanelSpec(_ExtensibleModel):
    vertices: Annotated[list[Point], Field(min_length=2, max_length=MAX_PANEL_EDGES, fail_fast=True)]
    edges: Annotated[list[EdgeSpec], Field(min_length=2, max_length=MAX_PANEL_EDGES, fail_fast=True)]
    rotation: tuple[Number, Number, Number]
    translation: tuple[Number, Number, Number]
    label: Label | None = None


class EdgeRefSpec(_FrozenModel):
    panel: str
    edge: Index


def _pad_stitch_direction(value: Any) -> Any:
    if isinstance(value, list) and len(value) not in (2, 3):
        raise ValueError(f"must join two edges, not {len(value)}")
    return [*value, None][:3] if isinstance(value, list) else value


StitchSpec = Annotated[
    tuple[EdgeRefSpec, EdgeRefSpec, Literal["right_wrong"] | None], BeforeValidator(_pad_stitch_direction)
]


class PatternSpec(_ExtensibleModel):
    panels: Annotated[dict[str, PanelSpec], Field(min_length=1)]
    stitches: Annotated[list[StitchSpec], Field(max_length=MAX_EDGES // 2, fail_fast=True)] | None = None
    panel_order: Annotated[list[str], Field(max_length=MAX_PANELS, fail_fast=True)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _validate_panel_count(cls, value: Any) -> Any:
        panels = value.get("panels") if isinstance(value, dict) else None
        if isinstance(panels, dict) and len(panels) > MAX_PANELS:
            raise ValueError(f"has {len(panels):,} panels; the limit is {MAX_PANELS}")
        return value

    @model_validator(mode="after")
    def _validate_edge_count(self) -> Self:
        if (edge_count := sum(len(panel.edges) for panel in self.panels.values())) > MAX_EDGES:
            raise ValueError(f"has {edge_count:,} edges; the limit is {MAX_EDGES:,}")
        return self


class Properties(_ExtensibleModel):
    units_in_meter: Annotated[Number, Field(gt=0)] = 100.0
    curvature_coords: Literal["relative", "absolute"] = "relative"
    normalize_panel_translation: bool = False


class Specification(_ExtensibleModel):
    pattern: PatternSpec
    properties: Properties


_KEY_LOCATIONS = {
    **dict.fromkeys(Specification.model_fields, "at the top level"),
    **dict.fromkeys(PatternSpec.model_fields, "in 'pattern'"),
    **dict.fromkeys(Properties.model_fields, "in 'properties'"),
    **dict.fromkeys(PanelSpec.model_fields.keys() - {"label"}, "in a panel"),
    **dict.fromkeys(EdgeSpec.model_fields.keys() - {"label"}, "in an edge"),
}
"""Where each key belongs. `label` is omitted, since other programs may put it on any object."""


def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a dict as a JSON `object_pairs_hook`, raising PatternError for a duplicate key."""
    members = dict(pairs)
    if len(members) < len(pairs):
        duplicate_key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise PatternError(f"the name {duplicate_key[:_MAX_DISPLAY_LENGTH]!r} is given twice in one object")
    return members


def _format_location(location: list[str | int]) -> str:
    match location:
        case ["pattern", "panels", str(panel), "edges", int(edge), *rest]:
            prefix = describe_panel(panel, edge)
        case ["pattern", "panels", str(panel), *rest]:
            prefix = describe_panel(panel)
        case ["pattern", "stitches", int(stitch), *rest]:
            prefix = f"stitch {stitch}"
        case rest:
            prefix = ""
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in rest).lstrip(".")
    return ": ".join(filter(None, (prefix, path[:_MAX_DISPLAY_LENGTH]))) or "the specification"


def list_specification_files(directory: Path, *, recursive: bool = False) -> list[Path]:
    """Return the specification files in `directory` that are not hidden, sorted. Raises InputError for none."""
    names = glob.iglob("**/" * recursive + f"*{SPEC_SUFFIX}", root_dir=directory, recursive=recursive)  # noqa: PTH207
    if not (files := [directory / name for name in sorted(names)]):
        raise InputError(f"{directory} holds no file named <id>{SPEC_SUFFIX}")
    return files


def read_specification_text(path: Path) -> bytes:
    """Read a specification file, stopping one byte past `MAX_TEXT_BYTES`."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise PatternError(f"{path}: {error.strerror}") from error


def parse_specifications(text: str | bytes) -> list[Specification]:
    """Check a specification, or an outfit's array of them, against the schema, without checking its geometry.

    Raises:
        PatternSyntaxError: If the text is not JSON.
        PatternError: If it violates the schema or a size limit.
    """
    if len(text) > MAX_TEXT_BYTES:
        raise PatternError(
            f"the text is longer than the limit of {MAX_TEXT_BYTES:,} bytes (a pattern has at most {MAX_PANELS} panels)"
        )
    try:
        document = json.loads(
            text.removeprefix("\ufeff") if isinstance(text, str) else text, object_pairs_hook=reject_duplicate_keys
        )
    except (ValueError, RecursionError) as error:
        raise PatternSyntaxError(f"not valid JSON: {error}") from None
    if not isinstance(document, list):
        return [_validate_specification(document, "")]
    if not 0 < len(document) <= MAX_OUTFIT_SIZE:
        raise PatternError(f"an outfit has 1 to {MAX_OUTFIT_SIZE} specifications, not {len(document):,}")
    outfit = [_validate_specification(each, f"garment {number}: ") for number, each in enumerate(document, 1)]
    panels = [panel for each in outfit for panel in each.pattern.panels.values()]
    if len(panels) > MAX_PANELS or sum(len(panel.edges) for panel in panels) > MAX_EDGES:
        raise PatternError(f"the outfit exceeds the limit of {MAX_PANELS} panels or of {MAX_EDGES:,} edges")
    return outfit


def _validate_specification(document: object, error_prefix: str) -> Specification:
    try:
        return Specification.model_validate(document)
    except ValidationError as error:
        details = error.errors(include_input=False)[0]
        raise PatternError(f"{error_prefix}{_format_location(list(details['loc']))}: {details['msg']:.200}") from None
