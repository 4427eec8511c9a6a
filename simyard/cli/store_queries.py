"""`simyard store ls`, `du`, `lineage` and `diff`: the commands that describe a store's artifacts."""

import logging
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, PositiveInt

from simyard.cli.commands import Command, Result
from simyard.cli.imports import suspend_garbage_collection
from simyard.cli.output import format_table
from simyard.config import StoreConfig
from simyard.errors import InputError

if TYPE_CHECKING:
    from simyard.store import Store

log = logging.getLogger(__name__)

SHORT_KEY_LENGTH = 12
_MAX_SHOWN_VALUE_COUNT = 5
_MAX_SHOWN_SIBLING_COUNT = 4

KeyPrefix = Annotated[str, Field(min_length=1)]


class UsageConfig(StoreConfig):
    """Show the disk space of each step, largest first."""

    step: str = ""
    """Only steps whose name has this prefix, such as reacher."""


class ListConfig(UsageConfig):
    """List the artifacts, newest first, with the settings and results in which those of one step differ."""

    limit: PositiveInt | None = None
    """Read only this many of the newest artifacts."""


class LineageConfig(StoreConfig):
    """Show what an artifact or an exported file was made from, and by whom."""

    key_or_file: KeyPrefix
    """An artifact's key or its first digits, or an exported file or directory."""


class DiffConfig(StoreConfig):
    """Show how two artifacts differ in settings, inputs, code, libraries, results and files."""

    old_key: KeyPrefix
    """An artifact's key, or its first digits."""
    new_key: KeyPrefix
    """The artifact to compare with it."""


def open_store(config: StoreConfig) -> Store:
    """Return the store of `config`. One that is named explicitly must exist."""
    from simyard.store import Store

    store = Store(config.store)
    if store.backend.is_local and "store" in config.model_fields_set and not Path(store.url).is_dir():
        raise InputError(f"there is no store at {store.url}")
    store.backend.check()
    return store


def format_values(values: Result, max_count: int = _MAX_SHOWN_VALUE_COUNT) -> str:
    """Return the first few of `values` as `name=value`, each by the last part of its name if that is unique."""
    from simyard.store.differences import format_value

    last_parts = [name.rpartition(".")[2] for name in values]
    words = []
    for part, (name, value) in zip(last_parts[:max_count], values.items(), strict=False):
        text = f"{value:.4g}" if type(value) is float else format_value(value)
        words.append(f"{part if last_parts.count(part) == 1 else name}={text}")
    return " ".join([*words, *["..."] * (len(values) > max_count)])


def format_artifact_table(rows: list[Result], footer: str) -> str:
    return f"{format_table([row | {'key': row['key'][:SHORT_KEY_LENGTH]} for row in rows])}\n{footer}".lstrip()


def format_total(rows: list[Result]) -> str:
    return f"{len(rows)} in all, {sum(row['size_bytes'] for row in rows) / 1e6:,.1f} MB"


@suspend_garbage_collection()
def _list_artifacts(config: ListConfig) -> Result:
    from simyard.store.differences import list_varying_names
    from simyard.store.summaries import list_summaries

    summaries_by_step, quarantined = list_summaries(open_store(config), step_prefix=config.step, limit=config.limit)
    rows = []
    for step, summaries in summaries_by_step.items():
        setting_names = list_varying_names([summary.settings for summary in summaries])
        result_names = list_varying_names([summary.result for summary in summaries])
        has_other_code = len({summary.code for summary in summaries}) > 1
        for summary in summaries:
            settings = {name: value for name, value in summary.settings.items() if name in setting_names}
            row = {
                "key": summary.key,
                "step": step,
                "created_at": summary.created_at,
                "size_bytes": summary.size_bytes,
                "label": summary.label,
                "settings": settings | {"code": summary.code} if has_other_code else settings,
                "result": {name: value for name, value in summary.result.items() if name in result_names},
            }
            rows.append((summary.created_s, row))
    rows.sort(key=lambda row: row[0], reverse=True)
    return {"artifacts": [row for _, row in rows], "quarantined": quarantined}


def _format_listing(result: Result) -> str:
    rows = [
        row | {"label": row["label"] or "", **{name: format_values(row[name]) for name in ("settings", "result")}}
        for row in result["artifacts"]
    ]
    text = format_artifact_table(rows, format_total(rows))
    if result["quarantined"]:
        advice = "these are quarantined; `simyard store export KEY --writer WRITER --out DIR` copies the intact files"
        text += "\n\n" + format_artifact_table(result["quarantined"], advice)
    return text


@suspend_garbage_collection()
def _measure_usage(config: UsageConfig) -> Result:
    from simyard.store.artifact import MANIFEST_NAME
    from simyard.store.maintenance import list_entry_files

    rows: dict[str, Result] = {}
    for (step, _), files in list_entry_files(open_store(config), step_prefix=config.step).items():
        row = rows.setdefault(step, {"step": step, "artifact_count": 0, "size_bytes": 0})
        row["artifact_count"] += MANIFEST_NAME in files
        row["size_bytes"] += sum(info.size_bytes for info in files.values())
    steps = sorted(rows.values(), key=lambda row: -row["size_bytes"])
    return {"steps": steps, "size_bytes": sum(row["size_bytes"] for row in steps)}


def _format_usage(result: Result) -> str:
    rows = [
        {"step": row["step"], "artifacts": f"{row['artifact_count']:,}", "MB": f"{row['size_bytes'] / 1e6:,.1f}"}
        for row in result["steps"]
    ]
    return f"{format_table(rows)}\n{result['size_bytes'] / 1e6:,.1f} MB in all".lstrip()


def _trace_lineage(config: LineageConfig) -> Result:
    from simyard.store.differences import describe_settings, flatten_settings
    from simyard.store.lineage import find_exported_entries, trace_lineage
    from simyard.store.maintenance import find_artifact_by_prefix

    store, path, changed_names = open_store(config), Path(config.key_or_file).expanduser(), list[str]()
    if path.exists():
        roots, changed_names = find_exported_entries(path)
    elif config.key_or_file.strip("0123456789abcdef"):
        raise InputError(f"{config.key_or_file} is neither an existing file nor the first digits of a key")
    else:
        root = find_artifact_by_prefix(store, config.key_or_file)
        roots = [(root.manifest.recipe.step, root.key)]
    if changed_names:
        log.warning("changed or deleted since the export: %s", ", ".join(changed_names))
    rows = []
    for (step, key), (artifact, inputs) in trace_lineage(store, roots).items():
        row: Result = {"key": key, "step": step or None, "is_stored": artifact is not None}
        if artifact:
            row |= artifact.manifest.provenance.model_dump()
            row["created_at"] = artifact.manifest.created_at.isoformat(timespec="seconds")
            row["settings"] = describe_settings(flatten_settings(artifact.manifest.recipe.settings))
        rows.append(row | {"inputs": [input_key for _, input_key in inputs]})
    return {"roots": [key for _, key in roots], "artifacts": rows, "changed_files": changed_names}


def _format_lineage(result: Result) -> str:
    """Return an indented tree. An artifact is expanded once, and its origin is shown where its parent's differs."""
    row_by_key, expanded_keys, lines = {row["key"]: row for row in result["artifacts"]}, set(), []

    def describe_origin(row: Result) -> list[str]:
        fields = {"user": "by", "host": "on", "flow_run": "run", "simyard_version": "simyard", "git_commit": "commit"}
        origin = " ".join(f"{word} {row[name]}" for name, word in fields.items() if row.get(name))
        return [*[f"$ {row.get('command')}"] * bool(row.get("command")), *filter(None, [origin])]

    def add_tree(key: str, indent: str, parent_origin: list[str]) -> None:
        row = row_by_key[key]
        title = f"{indent}{key[:SHORT_KEY_LENGTH]}  {row['step'] or 'unknown step'}"
        if not row["is_stored"] or key in expanded_keys:
            lines.append(f"{title}  ({'see above' if row['is_stored'] else 'not in this store'})")
            return
        expanded_keys.add(key)
        settings = {name: value for name, value in row["settings"].items() if not str(value).startswith("<input ")}
        lines.append("  ".join(filter(None, [title, row["label"], row["created_at"], format_values(settings, 8)])))
        origin = describe_origin(row)
        details = [*origin * (origin != parent_origin), *(f"file {path}" for path in row["input_files"])]
        lines.extend(f"{indent}  | {detail}" for detail in details)
        keys_by_step: dict[Any, list[str]] = defaultdict(list)
        for input_key in row["inputs"]:
            keys_by_step[row_by_key[input_key]["step"]].append(input_key)
        for step, keys in keys_by_step.items():
            for input_key in keys[:_MAX_SHOWN_SIBLING_COUNT]:
                add_tree(input_key, f"{indent}  ", origin)
            if len(keys) > _MAX_SHOWN_SIBLING_COUNT:
                lines.append(f"{indent}  and {len(keys) - _MAX_SHOWN_SIBLING_COUNT:,} more of {step} (see --json)")

    for key in result["roots"]:
        add_tree(key, "", [])
    return "\n".join(lines)


def _compare_artifacts(config: DiffConfig) -> Result:
    from simyard.store.differences import compare_recipes, compare_values, flatten_values, read_code_digests
    from simyard.store.maintenance import find_artifact_by_prefix

    store = open_store(config)
    artifacts = [find_artifact_by_prefix(store, key) for key in (config.old_key, config.new_key)]
    old, new = (artifact.manifest for artifact in artifacts)
    code = (read_code_digests(store.backend, manifest.recipe.source) for manifest in (old, new))
    checksums = ({name: file.blake3[:8] for name, file in manifest.files.items()} for manifest in (old, new))
    differences = [
        *compare_values("step", {"name": old.recipe.step}, {"name": new.recipe.step}),
        *compare_recipes(old.recipe, new.recipe, *code),
        *compare_values("result", *(flatten_values(artifact.result) for artifact in artifacts)),
        *compare_values("file", *checksums),
    ]
    return {
        "artifacts": [
            {"key": manifest.key, "step": manifest.recipe.step, "label": manifest.provenance.label}
            for manifest in (old, new)
        ],
        "differences": [*map(asdict, differences)],
    }


def _format_comparison(result: Result) -> str:
    from simyard.store.differences import format_value

    rows = [row | {name: format_value(row[name]) for name in ("old", "new")} for row in result["differences"]]
    return format_table(rows) or "no differences"


QUERY_COMMANDS = {
    "ls": Command(ListConfig, _list_artifacts, format_result=_format_listing),
    "du": Command(UsageConfig, _measure_usage, format_result=_format_usage),
    "lineage": Command(LineageConfig, _trace_lineage, positional=("key_or_file",), format_result=_format_lineage),
    "diff": Command(
        DiffConfig, _compare_artifacts, positional=("old_key", "new_key"), format_result=_format_comparison
    ),
}
