"""Reading the samples of one partition into its index file."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, ClassVar, NamedTuple

import yaml

from simyard.errors import InputError
from simyard.garment.body.model import Measurements
from simyard.garment.meshfiles import PLY_HEADER_BYTES, check_mesh_size, check_ply_header
from simyard.garment.propsfiles import DatasetProperties, parse_dataset_properties
from simyard.garment.rewards.ground_truth.partitions import DEFAULT_BODY, MEASUREMENTS_SUFFIX, DatasetPartition
from simyard.garment.rewards.ground_truth.trees import FileVersion, Tree, open_tree
from simyard.runtime.io.documents import YamlLoader, load_yaml, validate_document
from simyard.runtime.progress import raise_if_cancelled
from simyard.store import Recipe, Store, StoredFile, Workspace
from simyard.store.fingerprints import Fingerprinter

INDEX_FILE = "samples.json"

_DEFAULT_BODY_NAME = "mean_all"
_MAX_PROPERTIES_BYTES = 16_000_000
MAX_MEASUREMENTS_BYTES = 100_000
_BODY_NAME = re.compile(r"\w[\w. -]{0,200}")
_BODY_KEYS = frozenset({"body_sample", *Measurements.model_fields})


class SampleBody(NamedTuple):
    name: str
    measurements_cm: tuple[float, ...]
    """The fields of `Measurements`, or empty if the sample gives none."""


class _InvalidFileError(Exception):
    """A file's content is invalid. The error persists until the file changes, so it may be cached."""


class _MeasurementsLoader(YamlLoader):
    """Loads every scalar as text, so that the body name 01234 is not a number, and skips unused measurements."""

    yaml_implicit_resolvers: ClassVar[dict[str, Any]] = {}

    def construct_document(self, node: yaml.Node) -> Any:
        for _, section in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(section, yaml.MappingNode):
                section.value = [entry for entry in section.value if str(entry[0].value) in _BODY_KEYS]
        return super().construct_document(node)


def get_partition_index(store: Store, partition: DatasetPartition, *, force: bool = False) -> StoredFile:
    """Return a partition's index file from the store, building it if the listing has changed."""
    settings, fingerprinter = {"listing": partition.digest}, Fingerprinter(infers_paths=False)
    recipe = Recipe.of("garment.samples", settings, source=_write_index, fingerprinter=fingerprinter)
    return store.cached(recipe, partial(_write_index, partition), force=force)[0][INDEX_FILE]


def _write_index(partition: DatasetPartition, work: Workspace) -> None:
    (work.folder / INDEX_FILE).write_text(json.dumps(_build_index(partition)))


def _build_index(partition: DatasetPartition) -> dict[str, Any]:
    """Return the fields of `PartitionIndex`. Columns load several times faster than records."""
    tree, samples = open_tree(partition.root), partition.samples
    rows = tree.map(partial(_read_sample, tree, partition), samples)
    body_indices = {body: index for index, body in enumerate(dict.fromkeys(body for body, _ in rows))}
    batch_properties, props_error = _read_properties(tree, partition.properties)
    files = {directory: listing.properties for directory, listing in samples.items() if listing.properties}
    sample_properties = dict(zip(files, tree.map(partial(_read_properties, tree), files.values()), strict=True))
    fail_keys = {
        directory: key
        for directory in samples
        if (properties := sample_properties[directory][0] if directory in files else batch_properties)
        and (key := properties.failures.get(directory.rpartition("/")[2]))
    }
    # A restored object regains its ETag, so what was read in between would be cached under the old listing.
    if "://" in partition.root:
        current = DatasetPartition(partition.root, partition.prefix)
        if current.properties != partition.properties or not samples.items() <= current.samples.items():
            raise InputError(f"{partition.root}/{partition.prefix} changed while it was being indexed; run again")
    return {
        "root": partition.root,
        "prefix": partition.prefix,
        "name": partition.name,
        "directories": list(samples),
        "mesh_suffixes": [listing.mesh_suffix for listing in samples.values()],
        "body_indices": [body_indices[body] for body, _ in rows],
        "bodies": list(body_indices),
        "errors": {directory: error for directory, (_, error) in zip(samples, rows, strict=True) if error},
        "fail_keys": fail_keys,
        "props": batch_properties and batch_properties.props.model_dump(),
        "props_error": props_error,
        "sample_props": {
            directory: {"props": properties and properties.props.model_dump(exclude_defaults=True), "error": error}
            for directory, (properties, error) in sample_properties.items()
        },
        "archives": partition.archives,
    }


def _read_properties(tree: Tree, file: tuple[str, FileVersion] | None) -> tuple[DatasetProperties | None, str | None]:
    """Return a properties file's contents, or the error in them. Both are None if there is no file."""
    if file is None:
        return None, None
    path, (size_bytes, _) = file
    try:
        with _classify_errors(path):
            content = _read_limited(tree, path, size_bytes, _MAX_PROPERTIES_BYTES)
    except _InvalidFileError as error:
        return None, str(error)
    try:
        return parse_dataset_properties(content, path), None
    except InputError as error:
        return None, str(error)


def _read_limited(tree: Tree, path: str, size_bytes: int, max_bytes: int) -> bytes:
    if size_bytes > max_bytes:
        raise ValueError(f"it has {size_bytes:,} bytes; the limit is {max_bytes:,}")
    return tree.read(path, size_bytes)


@contextmanager
def _classify_errors(path: str) -> Iterator[None]:
    """Raise `_InvalidFileError` for invalid content, and InputError for an I/O error, which may be transient."""
    try:
        yield
    except (IsADirectoryError, ValueError) as error:
        raise _InvalidFileError(f"{path}: {getattr(error, 'strerror', error)}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or 'it was deleted while it was being indexed'}") from error


def _read_sample(tree: Tree, partition: DatasetPartition, directory: str) -> tuple[SampleBody | None, str | None]:
    """Return a sample's body, if it is known, and the first error in its files."""
    raise_if_cancelled()
    listing, body = partition.samples[directory], None
    stem = f"{partition.prefix}{directory}/{directory.rpartition('/')[2]}"
    try:
        with _classify_errors(path := stem + MEASUREMENTS_SUFFIX):
            version = listing.measurements
            content = _read_limited(tree, path, version[0], MAX_MEASUREMENTS_BYTES) if version else b"body: {}"
            body = parse_sample_body(content, _DEFAULT_BODY_NAME if partition.name.endswith(DEFAULT_BODY) else None)
        with _classify_errors(path := stem + listing.mesh_suffix):
            if listing.mesh is None:
                raise ValueError("there is no such file, nor an .obj")
            check_mesh_size(size_bytes=listing.mesh[0])
            if not (header := tree.read(path, min(listing.mesh[0], PLY_HEADER_BYTES))):
                raise ValueError("the file is empty")
            if path.endswith(".ply"):  # Only the header, since the meshes of the whole data set total about 100 GB.
                check_ply_header(header, listing.mesh[0])
    except _InvalidFileError as error:
        return body, str(error)
    return body, None


@lru_cache(maxsize=64)
def parse_sample_body(content: bytes, default_name: str | None) -> SampleBody:
    """Parse a measurements file. Raises ValueError if it is invalid."""
    try:
        document = load_yaml(content, "", _MeasurementsLoader)
        if not isinstance(document, dict) or not isinstance(values := document.get("body"), dict):
            raise ValueError("it has no section named body")
        name = values.pop("body_sample", default_name)
        if not isinstance(name, str) or not _BODY_NAME.fullmatch(name):
            raise ValueError(f"body.body_sample must name the sample's body, not {name!r:.100}")
        measurements = validate_document("body", values, Measurements) if values else ()
    except InputError as error:
        raise ValueError(str(error).lstrip(":, ")) from None
    return SampleBody(name, tuple(value for _, value in measurements))
