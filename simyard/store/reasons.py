"""Why a look-up missed, and how long the step may take, from the nearest stored artifact of that step."""

from collections.abc import Mapping
from statistics import median

from simyard.store.differences import (
    compare_recipes,
    flatten_settings,
    format_differences,
    list_differing_names,
    read_code_digests,
)
from simyard.store.keys import Recipe
from simyard.store.maintenance import list_entries
from simyard.store.store import Store

NO_HISTORY_REASON = "the store has no artifact of this step"
_MAX_CANDIDATE_COUNT = 200


class StepHistory:
    """The newest artifacts of one step, as they were when this object was created."""

    def __init__(self, store: Store, step: str) -> None:
        self._store = store
        entries = list_entries(store, step=step, limit=_MAX_CANDIDATE_COUNT)
        self._stored_keys = {entry.key for entry in entries if entry.artifacts}
        manifests = [entry.artifact.manifest for entry in entries if entry.artifact]
        manifests.sort(key=lambda manifest: manifest.created_at, reverse=True)
        self._candidates = [(manifest, flatten_settings(manifest.recipe.settings)) for manifest in manifests]
        self._code_by_source: dict[str, dict[str, str]] = {}
        self.median_duration_s = median(manifest.duration_s for manifest in manifests) if manifests else None

    def explain_miss(self, recipe: Recipe, label: str, code: Mapping[str, str]) -> tuple[str, float | None]:
        """Return the reason why `recipe` has no artifact, and the duration of the nearest one that exists.

        The nearest has the fewest differing arguments, then the same label, then the same code and libraries.
        """
        settings = flatten_settings(recipe.settings)
        if recipe.key in self._stored_keys:
            return self._explain_stored_key(recipe), self.median_duration_s
        if not self._candidates:
            return NO_HISTORY_REASON, None
        nearest, _ = min(
            self._candidates,
            key=lambda candidate: (
                len(list_differing_names(candidate[1], settings)),
                candidate[0].provenance.label != label,
                (candidate[0].recipe.source != recipe.source) + (candidate[0].recipe.versions != recipe.versions),
            ),
        )
        source = nearest.recipe.source
        if source != recipe.source and source not in self._code_by_source:
            self._code_by_source[source] = read_code_digests(self._store.backend, source)
        differences = compare_recipes(nearest.recipe, recipe, self._code_by_source.get(source, {}), code)
        return f"{format_differences(differences)} (nearest: {nearest.key[:12]})", nearest.duration_s

    def _explain_stored_key(self, recipe: Recipe) -> str:
        """Read the entry again, because other processes may have changed it since the look-up or the listing."""
        for entry in list_entries(self._store, step=recipe.step, key_prefix=recipe.key):
            if entry.artifact and not self._store.find_corruption(entry.artifact):
                return "another run stored it after the look-up"
            if entry.artifacts:
                return "its stored artifact is corrupt"
        return "its artifact was deleted during this run"
