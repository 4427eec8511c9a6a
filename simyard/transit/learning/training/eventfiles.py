"""Write a run's scalars to the TensorBoard event file that its output directory keeps."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from simyard.runtime.ml.metrics import EventFile, log_metrics


@contextmanager
def open_scalar_log(path: Path) -> Iterator[Callable[[str, Mapping[str, float]], None]]:
    """Yield a function that logs a record as `<kind>/<name>` against its `cities`, to `path` and to the live curves."""

    def log_record(kind: str, record: Mapping[str, float]) -> None:
        metrics = {f"{kind}/{name}": value for name, value in record.items() if name != "cities"}
        event_file.write_metrics(int(record["cities"]), metrics)
        log_metrics(int(record["cities"]), metrics)

    with closing(EventFile(path)) as event_file:
        yield log_record
