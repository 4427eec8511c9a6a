"""Cached Prefect tasks: one module for each subject, and the wrappers `step` and `pipeline` that they all use."""

from simyard.runtime.telemetry import disable_telemetry

disable_telemetry()  # Prefect reads its settings when it is imported.

from prefect import allow_failure, unmapped  # noqa: E402

from simyard.store.exports import Destination  # noqa: E402
from simyard.tasks.core.authentication import configure_prefect_client  # noqa: E402
from simyard.tasks.core.export import export  # noqa: E402
from simyard.tasks.core.flow import Outcome, Pipeline, pipeline  # noqa: E402
from simyard.tasks.core.step import step  # noqa: E402
from simyard.tasks.core.task import gather  # noqa: E402

configure_prefect_client()

__all__ = ["Destination", "Outcome", "Pipeline", "allow_failure", "export", "gather", "pipeline", "step", "unmapped"]
