"""Recording a flow run in the store."""

import inspect
import logging
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, SecretStr

from simyard.config import FlowConfig
from simyard.store import Store
from simyard.store.provenance import Provenance, collect_provenance, redact_text, redact_value
from simyard.store.runs import RunRecord, write_run
from simyard.store.store import used_keys

log = logging.getLogger(__name__)


def _list_secrets(value: Any) -> list[str]:
    if isinstance(value, SecretStr):
        return [value.get_secret_value()]
    return [secret for _, item in value for secret in _list_secrets(item)] if isinstance(value, BaseModel) else []


def collect_run_provenance(
    body: Callable[..., Any], config: FlowConfig, run_id: str | None, run_name: str | None
) -> Provenance:
    """Describe a flow run. The commit is that of a user's flow file, or else of the working directory."""
    is_simyard = body.__module__.startswith("simyard.")
    directory = Path() if is_simyard else Path(inspect.getfile(inspect.unwrap(body))).parent
    provenance = collect_provenance(directory, _list_secrets(config))
    return provenance.model_copy(update={"flow_run": run_id, "label": redact_text(run_name or "")})


@contextmanager
def record_run(
    flow_name: str, config: FlowConfig, provenance: Provenance, *, only_on_success: bool = False
) -> Iterator[RunRecord]:
    """Yield a record for the caller to add its result to, and store it when the block ends."""
    record = RunRecord(
        id=provenance.flow_run or str(uuid.uuid4()),
        flow=flow_name,
        status="completed",
        started_at=datetime.now(UTC),
        duration_s=0,
        settings=redact_value(config.model_dump(mode="json", fallback=str)),
        result={},
        provenance=provenance,
        used_keys=[],
    )
    keys, started_s = set[str](), time.monotonic()
    try:
        with used_keys.set(keys):
            yield record
    except BaseException as error:
        record.status = "failed" if isinstance(error, Exception) else "interrupted"
        record.error = redact_text(str(error) or type(error).__name__)
        raise
    finally:
        record.duration_s, record.used_keys = time.monotonic() - started_s, sorted(keys)
        record.result = {
            name: redact_value(value, name) if isinstance(value, str) else value
            for name, value in record.result.items()
        }
        try:
            if record.status == "completed" or not only_on_success:
                write_run(Store(config.store).backend.limit_retries(), record)
        except Exception as error:  # A read-only store still serves cache hits.
            log.warning("this run is not recorded in the store: %s", error)
