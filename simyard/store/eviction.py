"""The criteria by which `store gc` selects published artifacts."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from simyard.store.artifact import Artifact

SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class EvictionPolicy:
    """An artifact is selected if it meets every criterion that is set."""

    step: str = ""
    """A prefix of its step's name."""
    unused_days: float | None = None
    superseded: bool = False
    """Its code or libraries are not those with which its step was last used."""
    max_size_bytes: int | None = None
    """Select the least recently used, and only until the store is this small."""

    @property
    def reason(self) -> str:
        reasons = {
            "superseded": self.superseded,
            "unused": self.unused_days is not None,
            "size": self.max_size_bytes is not None,
        }
        return next((reason for reason, is_set in reasons.items() if is_set), "step")

    def list_candidates(self, artifacts: list[Artifact], last_use_s: Mapping[str, float]) -> list[Artifact]:
        """Return those of `artifacts` that meet the criteria other than the size, least recently used first."""

        def get_last_use_s(artifact: Artifact) -> float:
            return max(last_use_s.get(artifact.key, 0), artifact.manifest.created_at.timestamp())

        def get_code(artifact: Artifact) -> tuple[object, ...]:
            recipe = artifact.manifest.recipe
            return recipe.step, recipe.source, *sorted(recipe.versions.items())

        ordered = sorted(artifacts, key=get_last_use_s)
        step_use_s = {artifact.manifest.recipe.step: get_last_use_s(artifact) for artifact in ordered}
        code_use_s = {get_code(artifact): get_last_use_s(artifact) for artifact in ordered}
        now_s = time.time()
        return [
            artifact
            for artifact in ordered
            if (step := artifact.manifest.recipe.step).startswith(self.step)
            and (self.unused_days is None or now_s - get_last_use_s(artifact) > self.unused_days * SECONDS_PER_DAY)
            and (not self.superseded or code_use_s[get_code(artifact)] < step_use_s[step])
        ]
