"""Reading and writing GarmentCode's sim-props files."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import yaml
from pydantic import BaseModel, model_validator

from simyard.garment.config import Material, Options, RenderProps, SimProps
from simyard.runtime.io.documents import YamlLoader, load_yaml, read_yaml, validate_document

_NESTED_KEYS = {"config", *(key for model in (SimProps, Material, Options, RenderProps) for key in model.model_fields)}
_NULL_VALUES = {"", "~", "null", "Null", "NULL"}


class _FileSection(BaseModel, extra="forbid"):
    stats: Any = None


class _SimSection(_FileSection):
    config: SimProps


class _RenderSection(_FileSection):
    config: RenderProps = RenderProps()


class _PropsFile(BaseModel, extra="allow"):
    """A sim-props file. Extra keys are allowed, because a batch's properties file has many."""

    sim: _SimSection
    render: _RenderSection = _RenderSection()

    @model_validator(mode="before")
    @classmethod
    def _allow_render_only(cls, value: Any) -> Any:
        """Default `sim` only if `render` is the sole key; otherwise a missing `sim` is probably a typo."""
        return value | {"sim": {"config": {}}} if isinstance(value, dict) and value.keys() == {"render"} else value

    @model_validator(mode="after")
    def _reject_misplaced_settings(self) -> Self:
        if misplaced_keys := _NESTED_KEYS.intersection(self.model_extra or ()):
            raise ValueError(
                f"has {min(misplaced_keys)} at the top level; settings belong under sim.config or render.config"
            )
        return self


class _PropsLoader(YamlLoader):
    """Constructs only `fails` of a section's `stats`, which list thousands of samples, and leaves its ids as text."""

    def resolve(self, kind: type[yaml.Node], value: Any, implicit: Any) -> Any:
        """Guess no type below `<section>.stats.<name>`: that is slow, and the id 0123 is not a number."""
        keys = self.keys
        if len(keys) > 4 and kind is yaml.ScalarNode and getattr(keys[2], "value", None) == "stats":
            is_null_id_list = len(keys) == 5 and value in _NULL_VALUES
            if not is_null_id_list:
                return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)

    def construct_document(self, node: yaml.Node) -> Any:
        for _, section in _get_entries(node):
            for key, stats in _get_entries(section):
                if key.value == "stats":
                    _select_key(stats, "fails")
        return super().construct_document(node)


def read_sim_props(path: Path) -> tuple[SimProps, RenderProps]:
    """Read a sim-props file, or a data set batch's `dataset_properties_*.yaml`. Absent keys keep their defaults."""
    file = read_yaml(path, _PropsFile, _PropsLoader)
    return file.sim.config, file.render.config


class DatasetProperties(NamedTuple):
    """What a data set's properties file says about its samples."""

    props: SimProps
    failures: dict[str, str]
    """The first fail key of each sample id that is listed under `sim.stats.fails`."""


class _DatasetStatistics(BaseModel):
    fails: dict[str, list[str] | None] | None = None


class _DatasetSim(BaseModel, extra="forbid"):
    config: SimProps
    stats: _DatasetStatistics | None = None


class _DatasetFile(BaseModel):
    sim: _DatasetSim


class _DatasetLoader(_PropsLoader):
    """Also skips everything but `sim`."""

    def construct_document(self, node: yaml.Node) -> Any:
        _select_key(node, "sim")
        return super().construct_document(node)


def _get_entries(node: yaml.Node) -> list[tuple[yaml.Node, yaml.Node]]:
    return node.value if isinstance(node, yaml.MappingNode) else []


def _select_key(node: yaml.Node, name: str) -> None:
    """Remove every other key from a mapping node."""
    entries = _get_entries(node)
    entries[:] = [(key, value) for key, value in entries if key.value == name]


def parse_dataset_properties(content: bytes, name: str) -> DatasetProperties:
    """Parse a batch's `dataset_properties_*.yaml` or a sample's `<id>_sim_props.yaml`. Errors begin with `name`."""
    sim = validate_document(name, load_yaml(content, name, _DatasetLoader), _DatasetFile).sim
    fails = (sim.stats and sim.stats.fails) or {}
    failures = {sample_id: key for key, sample_ids in reversed(fails.items()) for sample_id in sample_ids or ()}
    return DatasetProperties(sim.config, failures)


def build_sim_props_document(props: SimProps, render_props: RenderProps, stats: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of a sim-props file, with `stats` under `sim.stats`."""
    return {
        "sim": {"config": props.model_dump(mode="json"), "stats": stats},
        "render": {"config": render_props.model_dump(mode="json")},
    }
