"""Computing and publishing one step's artifact, in the flow's process or on a Dask worker."""

import inspect
import logging
import os
import re
import shutil
import socket
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from simyard.errors import InputError, SimyardError
from simyard.runtime import devices, progress
from simyard.runtime.ml.metrics import use_metric_logger
from simyard.store import Artifact, Recipe, Store, Workspace
from simyard.store.artifact import CHECKPOINT_NAME, get_entry_directory
from simyard.store.code_fingerprint.libraries import get_library_versions
from simyard.store.code_fingerprint.modules import SourceModule, get_summary, locate_module, read_source
from simyard.store.differences import Digest, flatten_settings
from simyard.store.fingerprints import Fingerprinter
from simyard.store.input_files import fingerprint_path
from simyard.store.provenance import Provenance, redact_value
from simyard.store.results import decode_result, encode_result

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StepOptions:
    """The options of `step` that are simyard's own."""

    libraries: tuple[str, ...] = ()
    gpu: bool = False
    keep: bool = False
    spread: bool = False
    measures: bool = False
    cache: bool = True


def make_unique(recipe: Recipe) -> Recipe:
    """Return a recipe whose key no look-up will ever ask for."""
    return recipe.model_copy(update={"settings": recipe.settings | {"<uncached>": uuid.uuid4().hex}})


def add_device_kind(recipe: Recipe, device: str) -> Recipe:
    """Key a `gpu` step by the kind of device that the request `device` gets on this machine."""
    kind = devices.resolve_devices(device)[0].kind
    return recipe.model_copy(update={"settings": recipe.settings | {"device": kind}})


class _InputChangedError(Exception):
    """Abandons a key after its result has been published under another."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact


@dataclass(frozen=True)
class Job:
    """One call of a step."""

    function: Callable[..., Any] | str
    """The undecorated function, or the `module:name` of a step that a worker can import."""
    arguments: inspect.BoundArguments
    """Without the workspace."""
    options: StepOptions
    recipe: Recipe
    store_url: str
    force: bool
    verify_checksums: bool
    provenance: Provenance

    def run(
        self, fingerprinter: Fingerprinter, on_miss: Callable[[Job], Job] = lambda job: job
    ) -> tuple[Artifact, bool]:
        """Return the artifact, and whether it was a cache hit.

        Args:
            fingerprinter: Watches the inputs of the recipe.
            on_miss: Called once the last look-up has missed. It returns the job to compute.
        """
        if artifact := self._find_artifact():
            return artifact, True
        with self._acquire_resources() as device:
            if device and (artifact := self._find_artifact()):  # The lock's previous holder may have computed it.
                return artifact, True
            return on_miss(self)._create_artifact(device, fingerprinter), False

    def _find_artifact(self) -> Artifact | None:
        progress.raise_if_cancelled()
        if self.force or not self.options.cache:
            return None
        return Store(self.store_url).find(self.recipe, verify_checksums=self.verify_checksums)

    @contextmanager
    def _acquire_resources(self) -> Iterator[devices.Device | None]:
        request = self.arguments.arguments["device"] if self.options.gpu else None
        uses_cpu = request is None or devices.resolve_devices(request) == (devices.CPU,)
        runs_per_gpu = self.arguments.arguments.get("runs_per_gpu", 1)
        with (
            devices.acquire_cores(alone=self.options.measures) if uses_cpu else nullcontext(),
            devices.acquire_device(request, runs_per_gpu) if request else nullcontext() as device,
        ):
            yield device

    def _use_metric_logger(self, store: Store) -> AbstractContextManager[None]:
        """Log curves outside the artifact, where TensorBoard can read them: it cannot follow a file on S3."""
        default_root = f"{store.url}/metrics" if store.backend.is_local else "~/.simyard/metrics"
        root = Path(os.path.expanduser(os.environ.get("SIMYARD_METRICS_DIR") or default_root))  # noqa: PTH111
        name = re.sub(r"[^A-Za-z0-9_=.]+", "-", self.provenance.label or "")[:100]
        settings = flatten_settings(self.recipe.settings)
        return use_metric_logger(
            root / self.recipe.step / f"{name}-{self.recipe.key[:12]}",
            redact_value({name: value for name, value in settings.items() if not isinstance(value, Digest)}),
        )

    def _create_artifact(self, device: devices.Device | None, fingerprinter: Fingerprinter) -> Artifact:
        store, keep = Store(self.store_url), self.options.keep
        function = resolve_name(self.function).function if isinstance(self.function, str) else self.function
        overrides = {"device": device.name} if device else {}
        arguments = inspect.BoundArguments(self.arguments.signature, self.arguments.arguments | overrides)

        def compute(work: Workspace) -> object:
            with self._use_metric_logger(store):
                value = function(work, *arguments.args, **arguments.kwargs)
            if not (self.options.cache and (changed_input := fingerprinter.find_changed_input())):
                return value
            log.warning("%s changed while %s ran, so this result will not be reused", changed_input, self.recipe.step)

            def move_files(unique_work: Workspace) -> object:
                for path in list(work.folder.iterdir()):
                    shutil.move(path, unique_work.folder)
                return decode_result(encode_result(value, work.folder))

            raise _InputChangedError(
                store.create(make_unique(self.recipe), move_files, keep=keep, provenance=self.provenance)
            )

        try:
            return store.create(self.recipe, compute, replace=self.force, keep=keep, provenance=self.provenance)
        except BaseException as error:
            if isinstance(error, _InputChangedError) or fingerprinter.find_changed_input():
                with suppress(SimyardError):  # A checkpoint made from other inputs must not be resumed.
                    store.backend.remove(f"{get_entry_directory(self.recipe.step, self.recipe.key)}/{CHECKPOINT_NAME}")
            if isinstance(error, _InputChangedError):
                return error.artifact
            raise


def run_on_worker(
    job: Job, input_files: dict[Path, tuple[dict[str, str], bool]], module_digests: dict[str, str]
) -> tuple[Artifact, bool]:
    """Run `job` if this machine has the code, libraries and files that its key was built from.

    Args:
        job: Its recipe lacks the kind of device, which only the worker knows.
        input_files: `Fingerprinter.input_files` on the flow's machine.
        module_digests: The digest of each reached module there.
    """
    step, worker, fingerprinter = job.recipe.step, f"the Dask worker {socket.gethostname()}", Fingerprinter()
    differences = []
    for name, digest in module_digests.items():
        module = locate_module(name)
        if isinstance(module, SourceModule) and get_summary(read_source(module, as_loaded=True)).digest != digest:
            differences.append(f"the source of {name}")
    try:
        versions = {name: version for name, version in job.recipe.versions.items() if name != "python"}
        differences += [
            f"the version of {name}" for name, _ in get_library_versions(versions).items() - versions.items()
        ]
        for path, (fingerprint, is_inferred) in input_files.items():
            if path.exists() or not is_inferred:
                fingerprinter.watch_path(path)
                if fingerprint_path(path, is_inferred=is_inferred) != fingerprint:
                    differences.append(f"the input file {path}")
    except InputError as error:
        raise InputError(f"{error}, on {worker}; pass {step} an artifact in place of a local path") from None
    if differences:
        raise InputError(f"{step} cannot run on {worker}, which differs from this machine in {differences[0]}")
    if job.options.gpu:
        job = replace(job, recipe=add_device_kind(job.recipe, job.arguments.arguments["device"]))
    return job.run(fingerprinter)
