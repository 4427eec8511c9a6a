"""Selecting the samples of an evaluation: the body set, and the list of expected ids."""

import json
import logging
from collections.abc import Iterable
from pathlib import Path

from simyard.errors import InputError
from simyard.garment.config import BodySet, ScoreConfig
from simyard.garment.rewards.ground_truth.index import GroundTruthIndex
from simyard.garment.rewards.ground_truth.partitions import DEFAULT_BODY
from simyard.garment.rewards.items import Item, read_items
from simyard.garment.rewards.scoring.resolver import ResolvedItem, SampleResolver
from simyard.runtime.io.documents import validate_document
from simyard.runtime.io.tables import read_text

log = logging.getLogger(__name__)


def qualify_id(sample_id: str, body_set: BodySet | None) -> str:
    """Prefix a bare id with `body_set`, unless that is the default."""
    return sample_id if "/" in sample_id or body_set in (None, DEFAULT_BODY) else f"{body_set}/{sample_id.strip()}"


def read_ids(path: Path, split: str, body_set: BodySet | None) -> list[str]:
    """Read the ids of `body_set` from a file with one id per line, a JSON array, or a split file.

    Without `body_set`, a split file gives its `default_body` samples and a list gives all.
    """
    text = read_text(path).strip()
    if text.startswith(("[", "{")):
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: not valid JSON: {error}") from None
        if isinstance(document, dict):
            if split not in document:
                raise InputError(f"{path} has no split {split!r}; it has {', '.join(document):.200}")
            document, body_set = document[split], body_set or DEFAULT_BODY
        lines = validate_document(path, document, list[str])
    else:
        lines = text.splitlines()
    sample_ids = [qualify_id(line.strip().strip("/"), body_set) for line in lines if line.strip()]
    if body_set:
        sample_ids = [name for name in sample_ids if "/" not in name or name.split("/")[-2] == body_set]
    if not sample_ids:
        raise InputError(f"{path} lists no sample" + f" of {body_set}" * bool(body_set))
    return sample_ids


def resolve_predictions(config: ScoreConfig, index: GroundTruthIndex, device_kind: str) -> list[ResolvedItem]:
    """Resolve the predictions in `config.specs`. With `config.ids`, keep only those, and append the missing ones."""
    assert config.specs
    items: Iterable[Item] = (
        item._replace(sample_id=qualify_id(item.sample_id, config.body_set)) for item in read_items(config.specs)
    )
    resolver = SampleResolver(config, index, device_kind)
    if not config.ids:
        return resolver.resolve_items(items)
    samples = {name: index.find_sample(name) for name in read_ids(config.ids, config.split, config.body_set)}
    if unknown_ids := [name for name, sample in samples.items() if not sample]:
        raise InputError(
            f"{config.gcd_root} lacks {len(unknown_ids):,} of the {len(samples):,} samples in {config.ids}, "
            f"such as {unknown_ids[0]!r:.100}"
        )
    expected_ids = {sample.name: name for name, sample in samples.items() if sample}
    predictions = [(item, sample and sample.name) for item in items for sample in [index.find_sample(item.sample_id)]]
    selected = [item for item, name in predictions if name in expected_ids]
    if ignored_count := len(predictions) - len(selected):
        log.warning("%d predictions are for samples that %s does not list, and are ignored", ignored_count, config.ids)
    predicted_names = {name for _, name in predictions}
    missing_ids = [sample_id for name, sample_id in expected_ids.items() if name not in predicted_names]
    return resolver.resolve_items(selected) + resolver.resolve_missing(missing_ids)
