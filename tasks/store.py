"""The step that verifies a store."""

from typing import Any

from simyard.runtime.reports import Note, Report, Table
from simyard.store import Store, Workspace, maintenance
from simyard.tasks import step


@step(cache=False)
def verify_artifacts(work: Workspace, store: str) -> dict[str, Any]:
    """Read every artifact, and report the corrupt ones."""
    result = maintenance.verify_store(Store(store))
    note = Note(text=f"Artifacts: {result['checked']} checked, {len(result['damaged'])} corrupt.")
    tables = [Table.of("The next run that needs these computes them again", result["damaged"])] * bool(
        result["damaged"]
    )
    Report(title="Store verification", blocks=[note, *tables, Table.of("Store", [{"location": store}])]).save(
        work.folder
    )
    return result
