"""Resolving each item's sample id to a body, a material and a ground truth."""

import logging
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from simyard.errors import InputError, translate_read_errors
from simyard.garment.body.model import Measurements
from simyard.garment.bodyfiles import list_label_file_names, list_measurement_file_names, read_measurements
from simyard.garment.config import DrapingConfig, RewardConfig, SimProps
from simyard.garment.propsfiles import read_sim_props
from simyard.garment.rewards import results
from simyard.garment.rewards.ground_truth.index import GroundTruthIndex
from simyard.garment.rewards.ground_truth.indexing import SampleBody
from simyard.garment.rewards.ground_truth.partitions import RANDOM_BODY
from simyard.garment.rewards.items import Item, PatternText
from simyard.garment.rewards.results import EvaluationResult, Result
from simyard.garment.rewards.scoring.requests import BodyFile, DrapeSetup, EvaluationRequest
from simyard.store.input_files import fingerprint_path

log = logging.getLogger(__name__)

_DEFAULT_PROPS = SimProps()


class ResolvedItem(NamedTuple):
    """An item, with the request that evaluates it and the name of its sample."""

    item: Item
    request: EvaluationRequest | None
    problem: EvaluationResult | None = None
    """Why there is no request, or why it has no ground truth."""
    sample_name: str | None = None
    material_source: str | None = None

    def format_result(
        self, evaluations: Mapping[EvaluationRequest, EvaluationResult], config: RewardConfig, lookup_s: float = 0.0
    ) -> Result:
        """Return the item's result, given the evaluation of its request."""
        evaluation = evaluations[self.request] if self.request else self.problem
        assert evaluation
        if self.request and self.problem:
            evaluation = evaluation.add_problem(self.problem)
        body_name = self.request and self.request.setup.mesh.path.name.removesuffix(".obj")
        result = results.format_result(self.item.sample_id, evaluation, config, lookup_s)
        return result | {"truth": self.sample_name, "body": body_name, "material": self.material_source}


def list_requests(items: Iterable[ResolvedItem]) -> list[EvaluationRequest]:
    """Return the distinct requests of `items`, in order."""
    return list(dict.fromkeys(item.request for item in items if item.request))


class SampleResolver:
    """Turns items into requests for one kind of device."""

    def __init__(self, config: RewardConfig, index: GroundTruthIndex, device_kind: str) -> None:
        self._config, self._index, self._device_kind = config, index, device_kind
        self._props = read_sim_props(config.sim_config)[0] if config.sim_config else None

    def resolve_items(self, items: Iterable[Item]) -> list[ResolvedItem]:
        """Resolve items. Each call finds the body files again, so adding or repairing one needs no restart."""
        get_setup = cache(partial(create_setup, self._config, device_kind=self._device_kind))
        return [self._resolve_item(item, get_setup) for item in items]

    def resolve_missing(self, sample_ids: Iterable[str]) -> list[ResolvedItem]:
        """Resolve samples that have no prediction. Each is unscored if any prediction for it would be."""
        resolved_items, missing = [], EvaluationResult(results.MISSING, "no prediction")
        for resolved in self.resolve_items(Item(name, PatternText("", b""), location=name) for name in sample_ids):
            problem = resolved.problem
            if resolved.request:
                problem = missing.add_problem(problem) if problem else missing
            resolved_items.append(ResolvedItem(resolved.item._replace(text=None), None, problem, resolved.sample_name))
        return resolved_items

    def log_missing_bodies(self) -> None:
        counts, directories = self._index.count_bodies(), self._config.body_directories
        if missing := [name for name in counts if not any((path / f"{name}.obj").is_file() for path in directories)]:
            sample_count = sum(counts[name] for name in missing)
            log.warning("%d samples cannot be scored, for lack of bodies such as %s.obj", sample_count, missing[0])

    def _resolve_item(self, item: Item, get_setup: Callable[[SampleBody, SimProps], DrapeSetup]) -> ResolvedItem:
        """Build the request of `item`. An unknown sample id gets the default body and no ground truth."""
        if item.text is None:
            return ResolvedItem(item, None, EvaluationResult(results.BAD_ITEM, item.error))
        body, props, truth, name = SampleBody(self._config.default_body, ()), self._props, None, None
        if sample := self._index.find_sample(item.sample_id):
            if sample.body is None or (sample.props_error and not props):
                reason = sample.props_error if sample.body else sample.error
                return ResolvedItem(item, None, EvaluationResult(results.BAD_SAMPLE, reason), sample.name)
            body, props, name = sample.body, props or sample.props, sample.name
            truth = None if sample.error else sample.truth
            problem = EvaluationResult(results.UNREADABLE_TRUTH, sample.error) if sample.error else None
        else:
            hint = "; a bare id means default_body" * bool(self._index.find_sample(f"{RANDOM_BODY}/{item.sample_id}"))
            problem = EvaluationResult(results.UNKNOWN_SAMPLE, f"no sample has the id {item.sample_id[:100]!r}{hint}")
        try:
            request = EvaluationRequest(item.text, get_setup(body, props or _DEFAULT_PROPS))
        except InputError as error:
            return ResolvedItem(item, None, EvaluationResult(results.BAD_BODY, str(error)), name)
        if truth:
            request = EvaluationRequest(item.text, request.setup, truth, self._config.metric)
        material_source = "sim-config" if self._props else sample.props_source if sample and props else "default"
        return ResolvedItem(item, request, problem, name, material_source)


def create_setup(config: DrapingConfig, body: SampleBody, props: SimProps, device_kind: str) -> DrapeSetup:
    """Find a sample's body files. Raises InputError if one is missing."""
    mesh_path = _find_body_file(config, [f"{body.name}.obj"])
    labels_path = _find_body_file(config, list_label_file_names(mesh_path))
    if body.measurements_cm:
        measurements = Measurements(**dict(zip(Measurements.model_fields, body.measurements_cm, strict=True)))
    else:
        measurements = read_measurements(_find_body_file(config, list_measurement_file_names(mesh_path)))
    mesh, labels = (BodyFile(path, fingerprint_path(path)["file"]) for path in (mesh_path, labels_path))
    return DrapeSetup(mesh, labels, measurements, props, config.quality, device_kind)


def _find_body_file(config: DrapingConfig, names: list[str]) -> Path:
    directories = config.body_directories
    for path in (directory / name for directory in directories for name in names):
        with translate_read_errors(path):
            if path.is_file():
                return path
    searched = " or ".join(map(str, directories))
    hint = " (see --default-body)" * (names == [f"{config.default_body}.obj"])
    raise InputError(f"the sample's body needs {' or '.join(names)}, which is not in {searched}{hint}")
