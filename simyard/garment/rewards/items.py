"""Patterns to score, each with its sample's id: from a request, a directory or a JSON Lines file."""

import codecs
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError, field_validator

from simyard.errors import InputError, translate_read_errors
from simyard.garment.patternfiles import MAX_TEXT_BYTES, SPEC_SUFFIX, list_specification_files, read_specification_text
from simyard.garment.rewards.ground_truth.partitions import RANDOM_BODY
from simyard.runtime.io.documents import format_validation_error
from simyard.store.digests import hash_bytes

MISSING_SPEC = "missing spec_json"
MAX_ITEM_BYTES = 5_000_000
"""Of one item's JSON: the longest pattern with its quotes and line breaks escaped."""
ITEM_TOO_LARGE = f"an item is longer than the limit of {MAX_ITEM_BYTES:,} bytes"

_MAX_ID_LENGTH = 1024
_READ_BUFFER_BYTES = 1 << 20


class ItemModel(BaseModel, strict=True, use_attribute_docstrings=True):
    """A pattern, and the sample to measure it against."""

    spec_json: str | list[str] | None = None
    """The text of a GarmentCode specification, or several that are worn together."""
    sample_id: str | None = None
    """`<id>`, `<body directory>/<id>` or `<batch>/<body directory>/<id>`, of at most 1,024 characters."""

    @field_validator("sample_id")
    @classmethod
    def _validate_length(cls, value: str | None) -> str | None:
        if value and len(value) > _MAX_ID_LENGTH:  # `max_length` would also refuse lone surrogates.
            raise ValueError(f"has {len(value):,} characters; the limit is {_MAX_ID_LENGTH:,}")
        return value


@dataclass(frozen=True)
class PatternText:
    """A pattern's text, compared by digest. Text from a file is not held in memory."""

    digest: str
    source: bytes | Path = field(compare=False)
    line_offset: int | None = field(default=None, compare=False)
    """The byte offset of its line, if the file is JSON Lines."""

    def read(self) -> bytes:
        """Return the text. Raises InputError if its file is unreadable or has changed."""
        if isinstance(self.source, bytes):
            return self.source
        if self.line_offset is None:
            content = read_specification_text(self.source)
        else:
            with translate_read_errors(self.source), self.source.open("rb") as file:
                file.seek(self.line_offset)
                text = _parse_line(file.readline()).text
            content = text.read() if text else b""
        if hash_bytes(content) != self.digest:
            raise InputError(f"{self.source} changed while it was being scored")
        return content


class Item(NamedTuple):
    sample_id: str
    text: PatternText | None
    error: str | None = None
    """Why there is no text."""
    location: str = ""
    """The file or line that it came from."""


def parse_item(value: object) -> Item:
    """Convert the decoded JSON of an `ItemModel`. An invalid value gives an item with an error."""
    try:
        model = ItemModel.model_validate(value)
    except ValidationError as error:
        is_id_valid = isinstance(value, dict) and all(entry["loc"][:1] == ("spec_json",) for entry in error.errors())
        sample_id = value.get("sample_id") if isinstance(value, dict) and is_id_valid else None
        field_name = "spec_json" if is_id_valid else ""  # pydantic would append the name of the union's member.
        return Item(sample_id or "", None, format_validation_error(error, "an item", field_name=field_name))
    if not model.spec_json:
        return Item(model.sample_id or "", None, MISSING_SPEC)
    text = model.spec_json if isinstance(model.spec_json, str) else f"[{','.join(model.spec_json)}]"
    content = text[: MAX_TEXT_BYTES + 1].encode(errors="surrogatepass")
    return Item(model.sample_id or "", PatternText(hash_bytes(content), content))


def read_items(path: Path) -> Iterator[Item]:
    """Yield the `<id>_specification.json` files below a directory, one such file, or a JSON Lines file's lines."""
    if path.is_dir():
        return (_read_file(file, path) for file in list_specification_files(path, recursive=True))
    return (
        iter([_read_file(path, path.parent)])
        if path.name.endswith(SPEC_SUFFIX) and path.exists()
        else _read_lines(path)
    )


def _read_file(path: Path, root: Path) -> Item:
    """Read a pattern. Below a directory named `random_body`, it is for that body set."""
    location = path.relative_to(root)
    sample_id = f"{RANDOM_BODY}/" * (RANDOM_BODY in location.parts) + path.name.removesuffix(SPEC_SUFFIX)
    try:
        return Item(sample_id, PatternText(hash_bytes(read_specification_text(path)), path), location=str(location))
    except InputError as error:
        return Item(sample_id, None, str(error), str(location))


def _parse_line(line: bytes) -> Item:
    if len(line) > MAX_ITEM_BYTES:
        return Item("", None, ITEM_TOO_LARGE)
    try:
        return parse_item(json.loads(line.decode("utf-8-sig")))
    except (ValueError, RecursionError) as error:
        cause = "this begins an array" if line.lstrip().startswith(b"[") else error
        return Item("", None, f"each line must be one JSON object in UTF-8: {cause}")


def _read_lines(path: Path) -> Iterator[Item]:
    with translate_read_errors(path), path.open("rb", buffering=_READ_BUFFER_BYTES) as file:
        offset = 0
        for number, line in enumerate(file, 1):
            if line.removeprefix(codecs.BOM_UTF8).strip():
                item = _parse_line(line)
                text = item.text and PatternText(item.text.digest, path, offset)
                yield Item(item.sample_id, text, item.error and f"line {number}: {item.error}", f"line {number}")
            offset += len(line)
