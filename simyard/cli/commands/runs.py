"""`simyard runs`: the settings, results and reports of finished runs, from the store and without a server."""

from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, PositiveInt

from simyard.cli.commands import Command, Result
from simyard.cli.output import format_result, format_table
from simyard.cli.store_queries import format_values, open_store
from simyard.config import OutputPath, StoreConfig
from simyard.errors import InputError

if TYPE_CHECKING:
    from simyard.store.runs import RunRecord

_SHORT_ID_LENGTH = 13
_BOOKKEEPING_NAMES = ("artifact", "path", "report", "steps.cached", "steps.computed")

RunId = Annotated[str, Field(min_length=1)]


class ListConfig(StoreConfig):
    """List the finished runs, newest first, with the settings in which those of one flow differ."""

    flow: str = ""
    """Only flows whose name has this prefix, such as reacher-train."""
    limit: PositiveInt = 50
    """The maximum number of runs."""


class ShowConfig(StoreConfig):
    """Print a run's settings, result and origin."""

    id: RunId
    """The run's id, or its first characters."""
    out: OutputPath | None = None
    """Also write the run's report page into this directory."""


class CompareConfig(StoreConfig):
    """Show the settings and results in which runs differ."""

    ids: Annotated[tuple[RunId, ...], Field(min_length=2)]
    """Two or more run ids, or their first characters."""


def _describe_run(run: RunRecord) -> Result:
    fields = run.model_dump(exclude={"used_keys", "provenance"}) | run.provenance.model_dump(exclude_defaults=True)
    return fields | {"started_at": run.started_at.isoformat(timespec="seconds")}


def _list_runs(config: ListConfig) -> Result:
    from simyard.store.runs import iterate_runs

    prefix = config.flow.replace("_", "-").replace(" ", "-")
    runs = islice(
        (run for run in iterate_runs(open_store(config).backend) if run.flow.startswith(prefix)), config.limit
    )
    return {"runs": [*map(_describe_run, sorted(runs, key=lambda run: run.started_at, reverse=True))]}


def _format_runs(result: Result) -> str:
    from simyard.store.differences import flatten_values, list_varying_names, select_scalars

    runs, rows = result["runs"], []
    varying_names = {
        flow: list_varying_names([flatten_values(run["settings"]) for run in runs if run["flow"] == flow])
        for flow in {run["flow"] for run in runs}
    }
    for run in runs:
        settings, values = flatten_values(run["settings"]), select_scalars(flatten_values(run["result"]))
        rows.append(
            {
                "id": run["id"][:_SHORT_ID_LENGTH],
                **{name: run[name] for name in ("flow", "status", "started_at")},
                "duration_s": f"{run['duration_s']:.1f}",
                "settings": format_values(
                    {name: settings[name] for name in settings if name in varying_names[run["flow"]]}
                ),
                "result": format_values({name: values[name] for name in values if name not in _BOOKKEEPING_NAMES}),
            }
        )
    return format_table(rows) or "no runs are recorded in this store"


def _show_run(config: ShowConfig) -> Result:
    from simyard.runtime.reports import REPORT_PAGE
    from simyard.store.exports import Destination
    from simyard.store.runs import find_run

    store, artifact, report = open_store(config), None, None
    run = find_run(store.backend, config.id)
    with suppress(ValueError):
        artifact = store.open(*run.artifact.split("/")) if run.artifact else None
    if artifact and REPORT_PAGE in artifact.manifest.files:
        report = f"{store.url}/{artifact.files_directory}/{REPORT_PAGE}"
    if config.out:
        if not (artifact and report):
            raise InputError(f"run {run.id} has no report in {store.url}")
        Destination(config.out, [REPORT_PAGE], is_summary=True).export(artifact, force=False)
        report = str(config.out / REPORT_PAGE)
    return {"runs": [_describe_run(run) | {"report": report}]}


def _format_run(result: Result) -> str:
    from simyard.store.differences import flatten_values, format_value

    [run] = result["runs"]
    lines = [format_result({name: value for name, value in run.items() if name not in ("settings", "result")})]
    for section in ("settings", "result"):
        lines.append(f"{section}:")
        for name, value in flatten_values(run[section]).items():
            lines.append(f"  {name}: {value if isinstance(value, str) else format_value(value)}")
    return "\n".join(lines)


def _compare_runs(config: CompareConfig) -> Result:
    from simyard.store.differences import flatten_values, list_varying_names
    from simyard.store.runs import find_run

    backend = open_store(config).backend
    runs = [_describe_run(find_run(backend, id_prefix)) for id_prefix in config.ids]
    sections = ("flow", "status", "git_commit", "simyard_version", "settings", "result")
    columns = [flatten_values({section: run.get(section) for section in sections}) for run in runs]
    varying_names = list_varying_names(columns)
    names = dict.fromkeys(name for column in columns for name in column if name in varying_names)
    return {"runs": runs, "differences": {name: [column.get(name) for column in columns] for name in names}}


def _format_comparison(result: Result) -> str:
    from simyard.store.differences import format_value

    titles = [run["id"][:_SHORT_ID_LENGTH] for run in result["runs"]]
    rows = [
        {"name": name, **dict(zip(titles, map(format_value, values), strict=True))}
        for name, values in result["differences"].items()
    ]
    return format_table(rows) or "no differences"


COMMANDS = {
    "ls": Command(ListConfig, _list_runs, format_result=_format_runs),
    "show": Command(ShowConfig, _show_run, positional=("id",), format_result=_format_run),
    "compare": Command(CompareConfig, _compare_runs, positional=("ids",), format_result=_format_comparison),
}
