"""Reading the patterns of `garment generate`, each with its body, and grouping them into shards."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from simyard.errors import InputError
from simyard.garment.config import GenerateConfig, SimProps
from simyard.garment.propsfiles import read_sim_props
from simyard.garment.rewards.evaluation.selection import qualify_id
from simyard.garment.rewards.ground_truth.indexing import MAX_MEASUREMENTS_BYTES, SampleBody, parse_sample_body
from simyard.garment.rewards.ground_truth.partitions import DEFAULT_BODY, MEASUREMENTS_SUFFIX, RANDOM_BODY
from simyard.garment.rewards.items import Item, read_items
from simyard.garment.rewards.scoring.requests import EvaluationRequest, RequestBatch
from simyard.garment.rewards.scoring.resolver import create_setup
from simyard.runtime.io.tables import read_text
from simyard.store.digests import hash_bytes, hash_json

_MAX_MEAN_SHARD_SIZE = 256
_SAMPLE_ID = re.compile(rf"(?:(?:.*/)?({DEFAULT_BODY}|{RANDOM_BODY})/)?(\w[\w.-]{{0,150}})")
_RESERVED_IDS = ("data", "renders", "__MACOSX")


@dataclass(frozen=True)
class Shard:
    """The argument of one task. The lists have one entry for each request."""

    batch: RequestBatch
    sample_paths: list[str]
    """`<body directory>/<id>`."""
    measurement_texts: list[str]

    def cache_identity(self) -> str:
        requests = [
            (each.text.digest, each.setup.key_settings, each.setup.mesh.path.name) for each in self.batch.requests
        ]
        return hash_json([self.sample_paths, self.measurement_texts, requests])


def read_props(config: GenerateConfig) -> SimProps:
    return read_sim_props(config.sim_config)[0] if config.sim_config else SimProps()


def list_shards(config: GenerateConfig) -> list[Shard]:
    """Return the shards. A sample's shard follows from a hash of its id, so adding a pattern changes only one.

    Raises:
        InputError: If a pattern's file, id, measurements or body is unusable, or two patterns have one id.
    """
    assert config.specs
    get_setup = cache(partial(create_setup, config, props=read_props(config), device_kind=""))
    samples: dict[str, tuple[EvaluationRequest, str]] = {}
    for item in read_items(config.specs):
        if item.text is None:
            raise InputError(f"{config.specs}: {item.error}")
        if (path := _get_sample_path(item, config)) in samples:
            raise InputError(f"{config.specs}, {item.location}: another pattern also has the id {item.sample_id}")
        body, measurement_text = _read_body(item, config.default_body)
        try:
            samples[path] = EvaluationRequest(item.text, get_setup(body)), measurement_text
        except InputError as error:
            raise InputError(f"{config.specs}, {item.location}: {error}") from None
    shard_count = 2 ** max(math.ceil(math.log2(len(samples) / _MAX_MEAN_SHARD_SIZE)), 0)
    paths_by_shard = defaultdict(list)
    for path in sorted(samples):
        paths_by_shard[int(hash_bytes(path.encode())[:8], 16) % shard_count].append(path)
    return [
        Shard(
            RequestBatch([samples[path][0] for path in paths], f"{index + 1} of {shard_count}"),
            paths,
            [samples[path][1] for path in paths],
        )
        for index, paths in sorted(paths_by_shard.items())
    ]


def _get_sample_path(item: Item, config: GenerateConfig) -> str:
    match = _SAMPLE_ID.fullmatch(qualify_id(item.sample_id, config.body_set))
    if not match or match[2] in _RESERVED_IDS:
        raise InputError(
            f"{config.specs}, {item.location}: the id {item.sample_id!r:.100} cannot name a sample's directory; use up "
            f"to 150 letters, digits, '_', '.' and '-', and none of {', '.join(_RESERVED_IDS)}"
        )
    return f"{match[1] or DEFAULT_BODY}/{match[2]}"


def _read_body(item: Item, default_name: str) -> tuple[SampleBody, str]:
    """Return the body that the measurements file beside the pattern names, and that file's text, if there is one."""
    source = item.text.source if item.text and item.text.line_offset is None else None
    if isinstance(source, Path):
        path = source.with_name(item.sample_id.rpartition("/")[2] + MEASUREMENTS_SUFFIX)
        if path.exists():
            text = read_text(path, MAX_MEASUREMENTS_BYTES)
            try:
                return parse_sample_body(text.encode(), default_name), text
            except ValueError as error:
                raise InputError(f"{path}: {error}") from None
    return SampleBody(default_name, ()), ""
