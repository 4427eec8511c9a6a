"""The per-item cache: one artifact for each drape, and one for each of its distances."""

from pathlib import Path
from typing import NamedTuple, Self

from simyard.garment.rewards.ground_truth.meshes import GroundTruthRef, SampleVersion
from simyard.garment.rewards.results import EvaluationResult
from simyard.garment.rewards.scoring import stages
from simyard.garment.rewards.scoring.requests import EvaluationRequest
from simyard.store import Artifact, Recipe
from simyard.store.fingerprints import Fingerprinter

KEPT_FILES_MARKER = "garment_specification.json"
"""The last file that --keep-work-dir writes for a drape."""


class CacheKeys(NamedTuple):
    """The recipe of each stage without its settings. It covers the code and the libraries."""

    drape: Recipe
    distance: Recipe

    @classmethod
    def from_code(cls) -> Self:
        """Fingerprint the stages: imported modules as they were loaded, and the others as they are on disk."""
        fingerprinter = Fingerprinter(infers_paths=False)
        drape = Recipe.of(
            "garment.drape", {}, source=(stages.compute_drape, EvaluationRequest), fingerprinter=fingerprinter
        )
        settings = {"drape_code": drape.key}
        return cls(
            drape,
            Recipe.of(
                "garment.distance",
                settings,
                source=(stages.compute_distance, GroundTruthRef, EvaluationRequest),
                fingerprinter=fingerprinter,
            ),
        )

    def build_drape_recipe(self, request: EvaluationRequest) -> Recipe:
        return _add_request(self.drape, request)

    def build_distance_recipe(self, request: EvaluationRequest, truth_version: SampleVersion) -> Recipe:
        assert request.truth
        truth = f"{request.truth.root}/{request.truth.path} {truth_version}"
        return _add_request(self.distance, request, truth=truth, metric=request.metric)


def _add_request(recipe: Recipe, request: EvaluationRequest, **settings: str) -> Recipe:
    settings |= {"text": request.text.digest, **request.setup.key_settings, **recipe.settings}
    return recipe.model_copy(update={"settings": settings})


def load_evaluation(artifact: Artifact, work_directory: Path | None = None) -> EvaluationResult:
    """Return the evaluation in either stage's artifact."""
    evaluation = EvaluationResult(**artifact.manifest.result["evaluation"])
    return evaluation._replace(work_dir=str(work_directory)) if work_directory else evaluation
