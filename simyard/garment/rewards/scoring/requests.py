"""Evaluation requests: a pattern to drape on a body, and a ground truth to measure the drape against."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from simyard.errors import InputError, translate_read_errors
from simyard.garment.body.model import Body, Measurements
from simyard.garment.bodyfiles import read_body
from simyard.garment.config import Metric, Quality, SimProps
from simyard.garment.rewards.ground_truth.meshes import GroundTruthRef
from simyard.garment.rewards.items import PatternText
from simyard.garment.rewards.results import EvaluationResult
from simyard.runtime.devices import get_core_count
from simyard.store.digests import hash_bytes, hash_json

_BATCH_SIZE_PER_CORE = 32
_MIN_BATCH_SIZE = 256
_CLUSTER_BATCH_SIZE = 64


@dataclass(frozen=True)
class BodyFile:
    """A body's mesh or labels, compared by path and digest."""

    path: Path
    digest: str
    content: bytes | None = field(default=None, compare=False)
    """The file's bytes, embedded for a Dask worker that may not have `path`."""

    def read(self) -> bytes:
        """Return the content. Raises InputError if the file is unreadable or has changed."""
        with translate_read_errors(self.path):
            content = self.path.read_bytes() if self.content is None else self.content
        if hash_bytes(content) != self.digest:
            raise InputError(f"{self.path} changed while it was being used")
        return content


@lru_cache(maxsize=16)
def load_body(mesh: BodyFile, labels: BodyFile, measurements: Measurements) -> Body:
    """Read a body from verified copies of its files."""
    with TemporaryDirectory(prefix="simyard-") as directory:
        copies = {file: Path(directory, file.path.name) for file in (mesh, labels)}
        for file, copy in copies.items():
            copy.write_bytes(file.read())
        try:
            return read_body(copies[mesh], measurements=measurements, labels=copies[labels])
        except InputError as error:
            message = str(error).replace(str(copies[labels]), str(labels.path))
            raise InputError(message.replace(directory, str(mesh.path.parent))) from None


@dataclass(frozen=True)
class DrapeSetup:
    """The inputs of a drape other than the pattern: the body, material, quality and kind of device."""

    mesh: BodyFile
    labels: BodyFile
    measurements: Measurements
    props: SimProps
    quality: Quality
    device_kind: str

    @cached_property
    def key_settings(self) -> dict[str, str]:
        return {
            "body": hash_json([self.mesh.digest, self.labels.digest, self.measurements.model_dump()]),
            "props": hash_bytes(self.props.model_dump_json().encode()),
            "quality": self.quality,
            "device": self.device_kind,
        }

    def __hash__(self) -> int:
        return hash(self.key_settings["body"])  # Hashing the models is slow.


class EvaluationRequest(NamedTuple):
    """A drape, and optionally its distance from a ground truth. Equal requests have equal results."""

    text: PatternText
    setup: DrapeSetup
    truth: GroundTruthRef | None = None
    metric: Metric = "surface"

    def select_truth(self, drape: EvaluationResult) -> GroundTruthRef | None:
        """Return the ground truth if a drape with this evaluation is measured against it."""
        return None if drape.strain is None else self.truth


class RequestBatch:
    """The argument of one task. Pickling embeds the patterns and bodies, since a Dask worker may lack their files."""

    def __init__(self, requests: list[EvaluationRequest], label: str) -> None:
        self.requests, self.label = requests, label

    def __reduce__(self) -> tuple[Any, ...]:
        @cache
        def embed_file(file: Any) -> Any:
            with suppress(InputError):  # The error recurs in the worker, which reports it for this item alone.
                if isinstance(file, BodyFile):
                    return replace(file, content=file.read())
                return PatternText(file.digest, file.read())
            return file

        requests = []
        for request in self.requests:
            setup = replace(request.setup, mesh=embed_file(request.setup.mesh), labels=embed_file(request.setup.labels))
            requests.append(request._replace(text=embed_file(request.text), setup=setup))
        return RequestBatch, (requests, self.label)


def split_batches(requests: list[EvaluationRequest], *, for_cluster: bool) -> list[RequestBatch]:
    """Split requests into batches that are large enough to amortize starting the workers."""
    size = _CLUSTER_BATCH_SIZE if for_cluster else max(_MIN_BATCH_SIZE, _BATCH_SIZE_PER_CORE * get_core_count())
    chunks = list(batched(requests, size))
    return [RequestBatch(list(chunk), f"{number} of {len(chunks)}") for number, chunk in enumerate(chunks, 1)]
