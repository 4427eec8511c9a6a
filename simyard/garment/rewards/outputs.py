"""The results of `garment score`: their summary, and the files that hold them."""

import json
import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

from simyard.errors import SimyardError
from simyard.garment.config import ScoreConfig
from simyard.garment.rewards.evaluation.summary import Metrics, extract_metrics, list_column_names, list_estimates
from simyard.garment.rewards.ground_truth.meshes import get_truth_version
from simyard.garment.rewards.ground_truth.partitions import RANDOM_BODY
from simyard.garment.rewards.results import RESULTS_FILE, EvaluationResult, ResultCounter
from simyard.garment.rewards.scoring.requests import EvaluationRequest, RequestBatch
from simyard.garment.rewards.scoring.resolver import ResolvedItem
from simyard.runtime.reports import REPORT_PAGE
from simyard.runtime.reports.csvfiles import write_csv
from simyard.store import Artifact
from simyard.store.digests import hash_json
from simyard.store.exports import Destination, ExportManifest

log = logging.getLogger(__name__)

RESULTS_TABLE, SUMMARY_TABLE = "results.csv", "summary.csv"
PROBLEMS_FILE, EVALUATIONS_FILE = "problems.json", "evaluations.json"

_PICTURES_PER_GROUP = 3
_FAILED_GROUP_COUNT = 3


def get_score_destination(config: ScoreConfig) -> Destination:
    return Destination(config.out, [RESULTS_FILE, RESULTS_TABLE, SUMMARY_TABLE, REPORT_PAGE])


def list_stale_meshes(directory: Path, current_names: Collection[str]) -> list[str]:
    """Return the names of the files that earlier runs exported into `directory`, except `current_names`."""
    return [name for name in ExportManifest.read(directory).files if name not in current_names]


def load_evaluations(
    batches: Iterable[RequestBatch], artifacts: Iterable[Artifact]
) -> dict[EvaluationRequest, EvaluationResult]:
    """Read the evaluations that the task of each batch wrote."""
    return {
        request: EvaluationResult(*fields)
        for batch, artifact in zip(batches, artifacts, strict=True)
        for request, fields in zip(batch.requests, artifact[EVALUATIONS_FILE].load(), strict=True)
    }


@dataclass(frozen=True)
class MeshBatch:
    """The argument of one task that writes glTF files."""

    entries: Sequence[tuple[str, EvaluationRequest, Artifact | None]]
    """Each file's name, its request and its drape."""

    def cache_identity(self) -> str:
        return hash_json(
            [
                (
                    name,
                    drape and drape.cache_identity(),
                    request.truth,
                    request.truth and get_truth_version(request.truth),
                )
                for name, request, drape in self.entries
            ]
        )


class Scores:
    """The result of each item of a run, in input order.

    Attributes:
        picture_groups: Each caption with its indices: the nearest, the furthest and some failed drapes, none twice.
        pictured_requests: The request of each of those indices.
        measured_requests: By index, the request of each drape that was compared with its ground truth.
    """

    def __init__(
        self, items: list[ResolvedItem], evaluations: Mapping[EvaluationRequest, EvaluationResult], config: ScoreConfig
    ) -> None:
        self.results = [item.format_result(evaluations, config) for item in items]
        self.locations = [item.item.location for item in items]
        self.counter = ResultCounter(self.results)
        self.chamfer_max_m = config.chamfer_max
        self.settings = {
            "reward": config.reward,
            "metric": config.metric,
            "chamfer_max (m)": config.chamfer_max,
            "quality": config.quality,
        }
        self.measured_requests = {
            index: item.request
            for index, item in enumerate(items)
            if item.request and "dense_parts" in self.results[index]
        }
        chamfers = [result["chamfer"] for result in self.results]
        measured = {item.request: index for index, item in enumerate(items) if chamfers[index] is not None}
        ranked = sorted(measured.values(), key=chamfers.__getitem__)
        best = ranked[: min(_PICTURES_PER_GROUP, (len(ranked) + 1) // 2)]
        worst = ranked[len(best) :][::-1][:_PICTURES_PER_GROUP]
        failed = {request: index for index, request in self.measured_requests.items() if chamfers[index] is None}
        failed_indices = list(failed.values())[: _PICTURES_PER_GROUP * _FAILED_GROUP_COUNT]
        self.picture_groups = [("The best drapes", tuple(best)), ("The worst drapes", tuple(worst))]
        self.picture_groups += [("Failed drapes", group) for group in batched(failed_indices, _PICTURES_PER_GROUP)]
        self.pictured_requests = {index: self.measured_requests[index] for index in best + worst + failed_indices}

    @cached_property
    def _metrics(self) -> list[Metrics]:
        return extract_metrics(self.results)

    @cached_property
    def estimates(self) -> list[dict[str, Any]]:
        return list_estimates(self._metrics)

    def name_mesh_files(self) -> dict[str, EvaluationRequest]:
        """Return each measured request by its glTF file's name. A sample's later predictions are numbered."""
        files, counts = {}, Counter[str]()
        for index, request in self.measured_requests.items():
            *_, body_set, stem = self.results[index]["truth"].split("/")
            stem = f"{RANDOM_BODY}.{stem}" if body_set == RANDOM_BODY else stem
            counts[stem] += 1
            files[stem + f"~{counts[stem]}" * (counts[stem] > 1) + ".glb"] = request
        return files

    def write_tables(self, directory: Path) -> None:
        """Write every result as JSON Lines and as CSV, and the estimates as CSV."""
        (directory / RESULTS_FILE).write_text("".join(f"{json.dumps(result)}\n" for result in self.results))
        rows = [
            {name: result[name] for name in ("sample_id", "truth", "tier", "cause")}
            | metrics
            | result.get("dense_parts", {})
            for result, metrics in zip(self.results, self._metrics, strict=True)
        ]
        names = list_column_names(rows)
        write_csv(directory / RESULTS_TABLE, [{name: row.get(name) for name in names} for row in rows])
        write_csv(directory / SUMMARY_TABLE, self.estimates or [{"metric": "success_rate", "value": None}])

    def cache_identity(self) -> str:
        return hash_json([self.locations, self.results, self.settings])

    def summarize(self, drape_count: int) -> dict[str, Any]:
        counts = {"patterns": len(self.results), "draped": drape_count, "mean_reward": self.counter.mean_reward}
        counts |= {"unscored": self.counter.unscored_count, "default_material": self._count_default_material()}
        return counts | self.counter.get_counts() | {"results": self.results}

    def get_failure(self) -> SimyardError | None:
        """Return the error that fails the run if no item was scored."""
        if self.counter.mean_reward is not None:
            return None
        first = self.results[0]
        return SimyardError(
            f"none of the {len(self.results):,} items could be scored; "
            f"the first, {first['sample_id']!r:.100}: {first['reason']}"
        )

    def log_totals(self) -> None:
        for cause, result in {result["cause"]: result for result in self.results if result["tier"] == "error"}.items():
            count = self.counter.causes[cause]
            log.error("%d not scored (%s), such as %.100r: %s", count, cause, result["sample_id"], result["error"])
        if count := self._count_default_material():
            log.warning("%d patterns have the default material, because their samples have no sim props", count)
        log.info("%s", self.counter)

    def _count_default_material(self) -> int:
        return sum(result["material"] == "default" and result["truth"] is not None for result in self.results)
