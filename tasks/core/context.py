"""What a running flow shares with its tasks."""

from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

from prefect.runtime import flow_run

from simyard.store import Artifact, StoredFile
from simyard.store.leases import Lease
from simyard.store.provenance import Provenance
from simyard.store.store import record_use
from simyard.tasks.core.cluster import Cluster
from simyard.tasks.core.origins import MissExplainer
from simyard.tasks.core.scheduler import Scheduler


@dataclass
class FlowRun:
    """The state of one run of a pipeline."""

    store_url: str
    force: bool
    lease: Lease
    cluster: Cluster | None = None
    provenance: Provenance = field(default_factory=Provenance)
    scheduler: Scheduler = field(default_factory=Scheduler)
    id: str | None = field(default_factory=lambda: flow_run.id)
    """The id of the Prefect flow run."""
    verifies_checksums: bool = False
    """Read every file of every hit, because one artifact has already turned out to be corrupt."""
    computed_steps: dict[str, str] = field(default_factory=dict)
    cached_steps: dict[str, str] = field(default_factory=dict)
    """Both map an artifact's key to its step's name."""
    reports: list[StoredFile] = field(default_factory=list)
    """Those of the pipelines that ran inside this one."""

    def __post_init__(self) -> None:
        self.explainer = MissExplainer(self.store_url)

    def record_artifact(self, artifact: Artifact, *, is_cached: bool) -> None:
        record_use([artifact])  # A Dask worker may have found or created it.
        (self.cached_steps if is_cached else self.computed_steps)[artifact.key] = artifact.manifest.recipe.step

    def count_steps(self) -> dict[str, Counter[str]]:
        """Return the number of distinct `computed` and `cached` artifacts, by step name."""
        cached = (name for key, name in self.cached_steps.items() if key not in self.computed_steps)
        return {"computed": Counter(self.computed_steps.values()), "cached": Counter(cached)}


active_flow_run: ContextVar[FlowRun | None] = ContextVar("active_flow_run", default=None)
flow_run_callback: ContextVar[Callable[[FlowRun], None] | None] = ContextVar("flow_run_callback", default=None)
"""Called with each run as it starts."""


def get_flow_run() -> FlowRun:
    run = active_flow_run.get()
    if run is None:
        raise RuntimeError("steps run inside a @pipeline; elsewhere, use simyard.store.Store.cached")
    return run
