"""The ground-truth index, from a sample's id to its mesh, body and material."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from simyard.garment.config import SimProps
from simyard.garment.rewards.ground_truth.indexing import SampleBody, get_partition_index
from simyard.garment.rewards.ground_truth.meshes import GroundTruthRef
from simyard.garment.rewards.ground_truth.partitions import DEFAULT_BODY, list_partitions
from simyard.runtime.progress import Progress
from simyard.store import CorruptArtifactError, Store, StoredFile

log = logging.getLogger(__name__)

_MAX_LOGGED_PROBLEMS = 5


class Sample(NamedTuple):
    name: str
    """As in the data set's split file: `<batch>/<body directory>/<id>`."""
    truth: GroundTruthRef
    body: SampleBody | None
    """None if the file that names it is unreadable."""
    error: str | None
    """Why it cannot be used as ground truth."""
    props: SimProps | None
    """None if neither the batch nor the sample has a readable properties file."""
    props_error: str | None
    props_source: str
    """`batch` or `sample`."""


@dataclass(frozen=True, eq=False)
class PartitionIndex:
    """The samples of one partition. The first three lists have one row for each sample; dicts are by directory."""

    root: str
    prefix: str
    name: str
    directories: list[str]
    mesh_suffixes: list[str]
    body_indices: list[int]
    bodies: list[Any]
    errors: dict[str, str]
    fail_keys: dict[str, str]
    """Of the samples whose own simulation failed."""
    props: dict[str, Any] | None
    props_error: str | None
    sample_props: dict[str, dict[str, Any]]
    """The `props` or `error` of each sample that has its own sim-props file."""
    archives: list[str]

    @cached_property
    def sim_props(self) -> SimProps | None:
        return None if self.props is None else SimProps.model_validate(self.props)

    @cached_property
    def body_directory(self) -> str:
        return self.name.rpartition("/")[2]

    def is_usable(self, row: int) -> bool:
        return self.directories[row] not in self.errors and self.directories[row] not in self.fail_keys

    def get_sample(self, row: int) -> Sample:
        directory, body = self.directories[row], self.bodies[self.body_indices[row]]
        sample_id, error = directory.rpartition("/")[2], self.errors.get(directory)
        name, body = f"{self.name}/{sample_id}", body and SampleBody(body[0], tuple(body[1]))
        truth = GroundTruthRef(self.root, f"{self.prefix}{directory}/{sample_id}{self.mesh_suffixes[row]}")
        if key := self.fail_keys.get(directory):
            error = f"{self.prefix}{directory} is not ground truth: it is listed under sim.stats.fails.{key:.80}"
        if entry := self.sample_props.get(directory):
            props = None if entry["error"] else SimProps.model_validate(entry["props"])
            return Sample(name, truth, body, error, props, entry["error"], "sample")
        return Sample(name, truth, body, error, self.sim_props, self.props_error, "batch")


class GroundTruthIndex:
    """The index of a tree, loaded from the index file of each partition."""

    def __init__(self, files: Iterable[StoredFile]) -> None:
        self.partitions = [PartitionIndex(**file.load()) for file in files]
        self._rows_by_id: dict[str, tuple[tuple[int, int], ...]] = {}
        for partition_index, partition in enumerate(self.partitions):
            for row, directory in enumerate(partition.directories):
                sample_id = directory.rpartition("/")[2]
                self._rows_by_id[sample_id] = (*self._rows_by_id.get(sample_id, ()), (partition_index, row))

    def find_sample(self, sample_id: str) -> Sample | None:
        """Look up `<id>`, which means default_body, `<body directory>/<id>` or `<batch>/<body directory>/<id>`."""
        qualifier, _, name = sample_id.strip().rpartition("/")
        for partition, row in self._list_rows(name):
            if f"/{partition.name}".endswith(f"/{qualifier or DEFAULT_BODY}"):
                return partition.get_sample(row)
        return None

    def _list_rows(self, sample_id: str) -> list[tuple[PartitionIndex, int]]:
        """Return the rows with an id in order of preference: usable ones first, then by batch."""
        rows = [(self.partitions[index], row) for index, row in self._rows_by_id.get(sample_id, ())]
        return sorted(rows, key=lambda entry: not entry[0].is_usable(entry[1]))

    def count_samples(self) -> int:
        """Return the number of usable samples, with duplicates counted once."""
        return sum(
            len({self.partitions[index].body_directory for index, row in rows if self.partitions[index].is_usable(row)})
            for rows in self._rows_by_id.values()
        )

    def count_bodies(self) -> Counter[str]:
        """Return the number of samples on each body."""
        bodies = (partition.bodies[index] for partition in self.partitions for index in partition.body_indices)
        return Counter(body[0] for body in bodies if body)

    def summarize(self) -> dict[str, int]:
        kinds = Counter(problem["kind"] for problem in self.problems)
        return {
            "samples": self.count_samples(),
            "batches": len({entry.name.partition("/")[0] for entry in self.partitions if entry.directories}),
            "duplicates": kinds["duplicate"],
            "unreadable": kinds["unreadable"] + kinds["unreadable_properties"],
            "failed": kinds["failed_simulation"],
            "unopened_archives": kinds["unopened_archive"],
            "default_material": kinds["default_material"],
        }

    @cached_property
    def problems(self) -> list[dict[str, str]]:
        return [{"kind": kind, "place": path, "reason": reason} for kind, path, reason in self._find_problems()]

    def _find_problems(self) -> Iterator[tuple[str, str, str]]:
        for partition in self.partitions:
            for name in partition.archives:
                yield "unopened_archive", partition.prefix + name, "it has not been unpacked"
            if partition.props_error:
                yield "unreadable_properties", partition.name, partition.props_error
            elif partition.props is None and (count := len(partition.directories) - len(partition.sample_props)):
                reason = f"it has no properties file, so {count:,} samples with no sim props get the default material"
                yield "default_material", partition.name, reason
        for partition in self.partitions:
            for directory, error in partition.errors.items():
                if directory not in partition.fail_keys:
                    yield "unreadable", partition.prefix + directory, error
            for directory, key in partition.fail_keys.items():
                yield "failed_simulation", partition.prefix + directory, f"it is listed under sim.stats.fails.{key:.80}"
            for directory, entry in partition.sample_props.items():
                if entry["error"]:
                    yield "unreadable_properties", partition.prefix + directory, entry["error"]
        for sample_id, rows in self._rows_by_id.items():
            used_paths: dict[str, str] = {}
            for partition, row in self._list_rows(sample_id) if len(rows) > 1 else ():
                path = partition.prefix + partition.directories[row]
                if (used_path := used_paths.setdefault(partition.body_directory, path)) != path:
                    yield "duplicate", path, f"{used_path} has the same id, and is the one that is used"


def log_problems(problems: Sequence[dict[str, str]]) -> None:
    for problem in problems[:_MAX_LOGGED_PROBLEMS]:
        log.warning("%(kind)s: %(place)s: %(reason)s", problem)
    if remaining := Counter(problem["kind"] for problem in problems[_MAX_LOGGED_PROBLEMS:]):
        counts = ", ".join(f"{count:,} {kind}" for kind, count in remaining.items())
        log.warning("and %s; `simyard garment index --json` lists them all", counts)


def open_index(store: Store, root: str) -> GroundTruthIndex:
    """List a tree, index the partitions that have changed, and load the index, without Prefect."""
    partitions = list_partitions(root)

    def iterate_files() -> Iterator[StoredFile]:
        progress = Progress("indexing", len(partitions))
        for partition in partitions:
            yield get_partition_index(store, partition)
            progress.advance()

    try:
        return GroundTruthIndex(iterate_files())
    except CorruptArtifactError as error:
        log.warning("%s", error)
        return GroundTruthIndex(iterate_files())
