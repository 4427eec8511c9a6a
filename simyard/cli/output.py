"""Everything that a command prints: results on standard output, and logs, progress and errors on standard error."""

import json
import logging
import os
import re
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from traceback import StackSummary, TracebackException
from typing import TYPE_CHECKING, Any

from simyard.errors import truncate_message
from simyard.runtime.progress import Progress, progress_observer
from simyard.runtime.terminal import escape_control_characters, redact_credentials

if TYPE_CHECKING:
    from rich.console import Console
    from rich.live import Live
    from rich.padding import Padding

_ORCHESTRATION_FILE_PATTERN = re.compile(
    r"/(prefect|distributed|opentelemetry|concurrent/futures|tasks/core|simyard/cli)/"
    r"|/(contextlib|threading|simyard/store/store)\.py$"
)
_UNIT_BY_SUFFIX = {
    "_bytes": "B",
    "_cm": "cm",
    "_m": "m",
    "_minutes": "min",
    "_mps": "m/s",
    "_mps2": "m/s²",
    "_pct": "%",
    "_per_s": "/s",
    "_px": "px",
    "_s": "s",
    "C_o": "min",
    "C_p": "min",
}
_FIELD_RANKS = {"path": -1, "report": -1, "artifact": 1, "steps": 2}
_MAX_NESTED_FIELD_COUNT = 20
_PROGRESS_BAR_DELAY_S = 0.3


def format_result(result: Mapping[str, Any]) -> str:
    """Return one line for each scalar, with output paths first and units taken from the names' suffixes.

    A short mapping is indented under its name. Lists and long mappings appear only in --json.
    """
    lines = []
    for name, value in sorted(result.items(), key=lambda item: _FIELD_RANKS.get(item[0], 0)):
        if name == "steps" and isinstance(value, dict):
            lines.append(f"steps: {value['computed']} computed, {value['cached']} cached")
        elif isinstance(value, dict):
            scalars = {key: item for key, item in value.items() if not isinstance(item, dict | list | None)}
            if 0 < len(scalars) <= _MAX_NESTED_FIELD_COUNT:
                lines += [f"{name}:", *(f"  {_format_field(str(key), item, name)}" for key, item in scalars.items())]
        elif not isinstance(value, list | None):
            lines.append(_format_field(name, value))
    return "\n".join(lines)


def _format_field(name: str, value: object, parent_name: str = "") -> str:
    text = str(value)
    if isinstance(value, float):
        text = f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    units = (unit for key in (name, parent_name) for suffix, unit in _UNIT_BY_SUFFIX.items() if key.endswith(suffix))
    return f"{name}: {text} {next(units, '')}".rstrip() if type(value) in (int, float) else f"{name}: {text}"


def format_table(rows: list[dict[str, Any]]) -> str:
    """Return `rows` as aligned text under their keys. Cells are never wrapped, so each row is one line."""
    cells = [[escape_control_characters(str(value)).replace("\n", "\\n") for value in row.values()] for row in rows]
    lines = [list(rows[0]), *cells] if rows else []
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines)


def format_json(result: dict[str, Any], error_message: str | None) -> str:
    """Return strictly valid JSON, in which NaN and the infinities are null and NumPy values are lists or numbers."""
    if error_message is not None:
        result = result | {"error": truncate_message(redact_credentials(error_message))}
    text = json.dumps(result, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
    return json.dumps(json.loads(text, parse_constant=lambda _: None))


def format_user_traceback(error: BaseException) -> str:
    """Format `error` and its causes without the orchestration's frames, except the frame that raised."""
    root = TracebackException.from_exception(error)
    exception: TracebackException | None = root
    while exception:
        frames = [frame for frame in exception.stack[:-1] if not _ORCHESTRATION_FILE_PATTERN.search(frame.filename)]
        exception.stack = StackSummary.from_list([*frames, *exception.stack[-1:]])
        exception = exception.__cause__ or exception.__context__
    return "".join(root.format())


def sanitize_message(message: str) -> str:
    """Return `message` truncated, without URL credentials, and with control characters escaped."""
    return escape_control_characters(truncate_message(redact_credentials(message)))


def _create_console() -> Console:
    from rich.console import Console

    return Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_step_table(step_counts: Mapping[str, Counter[str]], run_url: str | None) -> None:
    """Print how many calls of each step were computed and cached, and the link to the run in the Prefect UI."""
    from rich.table import Column, Table

    columns = [Column(status, justify="right") for status in step_counts]
    table = Table(Column("step", overflow="fold"), *columns, box=None, pad_edge=False)
    for name in dict.fromkeys(name for counts in step_counts.values() for name in counts):
        table.add_row(sanitize_message(name), *(f"{counts[name]:,}" for counts in step_counts.values()))
    console = _create_console()
    if table.row_count:
        console.print("", table, soft_wrap=False)
    if run_url:
        console.print(f"run: {sanitize_message(run_url)}")


class _StderrHandler(logging.Handler):
    """Writes log lines to standard error. On a terminal, live bars replace the progress lines."""

    def __init__(self) -> None:
        super().__init__()
        self.shows_bars = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._progress_refs: list[weakref.ref[Progress]] = []
        self._live: Live | None = None
        self._live_lock = threading.Lock()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if not (self.shows_bars and getattr(record, "is_progress", False)):
                sys.stderr.write(sanitize_message(self.format(record)) + "\n")  # Live prints this above its bars.
        except Exception:
            self.handleError(record)

    def add_bar(self, progress: Progress) -> None:
        """Show `progress` until it completes or is garbage-collected. rich is imported for the first bar."""
        with self._live_lock:
            if not self.shows_bars:
                return
            self._progress_refs = [*(ref for ref in self._progress_refs if ref()), weakref.ref(progress)]
            if self._live is None:
                from rich.live import Live

                self._live = Live(console=_create_console(), get_renderable=self._render_bars, transient=True)
                self._live.start()

    def _render_bars(self) -> Padding:
        from rich.padding import Padding
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table

        table = Table.grid(Column(no_wrap=True), Column(ratio=1), Column(no_wrap=True), padding=(0, 1), expand=True)
        for progress in (ref() for ref in self._progress_refs):
            if progress and progress.done < progress.total and progress.elapsed_s > _PROGRESS_BAR_DELAY_S:
                bar = ProgressBar(progress.total, progress.done)
                table.add_row(sanitize_message(progress.label), bar, sanitize_message(progress.format_status()))
        return Padding(table, (0, 4, 0, 0), expand=False)  # An echoed ^C would otherwise wrap, and leave a bar behind.

    def stop_bars(self) -> None:
        """Remove the bars. This is not `close`, which Prefect's logging set-up calls on every handler."""
        with self._live_lock:
            self.shows_bars = False
            if self._live:
                self._live.stop()


@contextmanager
def redirect_to_stderr() -> Iterator[None]:
    """Send logs, progress and whatever a library prints to standard error, reserving standard output for the result."""
    logger, handler = logging.getLogger("simyard"), _StderrHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    stdout_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        with progress_observer.set(handler.add_bar):
            yield
    finally:
        handler.stop_bars()
        sys.stdout.flush()
        os.dup2(stdout_descriptor, 1)
        os.close(stdout_descriptor)
        logger.removeHandler(handler)
        logger.propagate = True
