"""`step`, which turns a function into a Prefect task whose cache is the store."""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Concatenate, Self, get_type_hints, overload

from simyard.config import is_unkeyed
from simyard.runtime import devices
from simyard.store import Artifact, Recipe, Store, Workspace
from simyard.store.code_fingerprint import record_loaded_sources
from simyard.store.fingerprints import Fingerprinter
from simyard.store.provenance import Provenance, redact_text
from simyard.tasks.core.calls import Call
from simyard.tasks.core.cluster import Cluster
from simyard.tasks.core.context import get_flow_run
from simyard.tasks.core.jobs import Job, StepOptions, add_device_kind, make_unique, run_on_worker
from simyard.tasks.core.task import CachedTask

_MAX_RECORDED_FILE_COUNT = 100

type StepFunction = Callable[Concatenate[Workspace, ...], object]


class Step(CachedTask[Artifact]):
    """A cached task. Calling it returns its artifact; `submit` and `map` return futures.

    Attributes:
        function: The undecorated function.
        step_name: `<subject>.<function>`, under which its artifacts are stored.
    """

    def __init__(self, function: StepFunction, options: StepOptions, **prefect_options: Any) -> None:
        self.function, self._options = function, options
        self._is_simyard = function.__module__.startswith("simyard.tasks.")
        self.step_name = f"{self._get_subject()}.{re.sub(r'\W', '', function.__name__)}"
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
        parameters = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
        if options.gpu and "device" not in signature.parameters:
            raise TypeError(f"{self.step_name} has gpu=True, so it needs a parameter named device")
        tags = [*(prefect_options.get("tags") or ()), *(["gpu"] if options.gpu else [])]
        prefect_options = {"description": inspect.getdoc(function), **prefect_options, "tags": tags}
        super().__init__(self.step_name, inspect.Signature(parameters[1:]), **prefect_options)
        self.task_key = self.step_name
        record_loaded_sources()

    def _get_subject(self) -> str:
        """Return our subject's name, or the name of the user's file, however that file was loaded."""
        if self._is_simyard:
            return self.function.__module__.split(".")[2].partition("_")[0]
        path = Path(inspect.getfile(inspect.unwrap(self.function)))
        if not path.is_file():
            raise TypeError(f"{self.function.__name__} must be defined in a file, so that editing it changes its key")
        name = path.parent.name if path.stem in ("__init__", "__main__") else path.stem
        return re.sub(r"[^A-Za-z0-9_]", "_", name)

    def with_options(self, *, cache: bool | None = None, **options: Any) -> Self:
        """Return a copy with another `cache` setting or other Prefect options. `refresh_cache=True` recomputes."""
        clone = super().with_options(**options)
        if cache is not None:
            clone._options = replace(self._options, cache=cache and not self._options.measures)
        return clone

    def find_cached(self, calls: list[Call]) -> None:
        run = get_flow_run()
        if not self._options.cache or not calls or (self._options.gpu and self._get_cluster(calls[0])):
            return  # Only a worker knows its kind of device.
        run.lease.acquire(self.step_name)
        fingerprinter, recipes = self._create_fingerprinter(), {}
        for call in calls:
            recipe = self._build_recipe(call, fingerprinter)
            call.key = recipe.key
            if not self._is_forced(call.key):
                recipes[call.key] = recipe
        found = Store(run.store_url).find_many(recipes.values(), verify_checksums=run.verifies_checksums)
        artifacts = dict(zip(recipes, found, strict=True))
        for call in calls:
            if artifact := artifacts.get(call.key or ""):
                call.value = artifact
                run.record_artifact(artifact, is_cached=True)

    def compute(self, call: Call) -> tuple[Artifact, bool]:
        run, fingerprinter, cluster = get_flow_run(), self._create_fingerprinter(), self._get_cluster(call)
        run.lease.acquire(self.step_name)
        recipe = self._build_recipe(call, fingerprinter)
        job = Job(
            f"{self.function.__module__}:{self.function.__name__}" if cluster and self._is_simyard else self.function,
            inspect.BoundArguments(self._signature, call.parameters),
            self._options,
            recipe,
            run.store_url,
            force=self._is_forced(recipe.key),
            verify_checksums=run.verifies_checksums,
            provenance=self._build_provenance(call, fingerprinter),
        )
        if cluster:
            if not self._options.gpu:  # Otherwise only the worker can look it up, and it may be a hit.
                job = self._add_reason(call, job)
            digests = {name: digest for graph in fingerprinter.graphs for name, digest in graph.get_module_digests()}
            needs_gpu = self._options.gpu and cluster.needs_gpu(call.parameters["device"])
            remote_job = partial(run_on_worker, job, fingerprinter.input_files, digests)
            artifact, is_cached = cluster.run_job(remote_job, name=self.step_name, gpu=needs_gpu)
        else:
            artifact, is_cached = job.run(fingerprinter, partial(self._add_reason, call))
        run.record_artifact(artifact, is_cached=is_cached)
        return artifact, is_cached

    def explain_miss(self, call: Call, recipe: Recipe | None = None) -> tuple[str, float | None]:
        if not self._options.cache:
            return "it is never cached", self.estimate_duration_s()
        run, recipe = get_flow_run(), recipe or self._build_recipe(call, self._create_fingerprinter())
        label = self.format_label(call)
        return run.explainer.explain_miss(
            recipe, label, self.function, self._create_fingerprinter, is_forced=self._is_forced(recipe.key)
        )

    def estimate_duration_s(self) -> float | None:
        return get_flow_run().explainer.get_history(self.step_name).median_duration_s

    def _add_reason(self, call: Call, job: Job) -> Job:
        """Log why a job whose look-up has missed is computed, and return it with that reason in its provenance."""
        if not self._options.cache:
            return job
        reason, _ = self.explain_miss(call, job.recipe)
        get_flow_run().explainer.log_reason(self.step_name, job.provenance.label or self.title, reason)
        return replace(job, provenance=job.provenance.model_copy(update={"reason": reason}))

    def _build_provenance(self, call: Call, fingerprinter: Fingerprinter) -> Provenance:
        inputs = (f"{artifact.manifest.recipe.step}/{artifact.key}" for artifact in call.list_input_artifacts())
        paths = [
            path
            for path, (_, is_inferred) in fingerprinter.input_files.items()
            if not (is_inferred and self._is_simyard)
        ]
        return get_flow_run().provenance.model_copy(
            update={
                "label": redact_text(self.format_label(call)),
                "inputs": list(dict.fromkeys(inputs)),
                "input_files": [str(path) for path in paths[:_MAX_RECORDED_FILE_COUNT]],
            }
        )

    def select_queue(self, call: Call) -> tuple[str, int]:
        if cluster := self._get_cluster(call):
            return "cluster", cluster.max_job_count
        if self._options.gpu and call.key:  # The look-up has already resolved the device.
            request = call.parameters["device"]
            slot_count = len(devices.list_device_slots(request, call.parameters.get("runs_per_gpu", 1)))
            return f"device-{request}-{slot_count}", slot_count
        return super().select_queue(call)

    def _get_cluster(self, call: Call) -> Cluster | None:
        return get_flow_run().cluster if self._options.spread and not call.is_direct else None

    def _is_forced(self, key: str) -> bool:
        run = get_flow_run()
        return bool(self.refresh_cache) or (run.force and key not in run.computed_steps)

    def _create_fingerprinter(self) -> Fingerprinter:
        return Fingerprinter(infers_paths=not self._is_simyard)  # Our steps take files as Path, never as str.

    @cached_property
    def _unkeyed_names(self) -> set[str]:
        hints = get_type_hints(self.function, include_extras=True, format=Format.FORWARDREF)
        device_names = {"device", "runs_per_gpu"} if self._options.gpu else set()
        return {name for name, hint in hints.items() if is_unkeyed(hint)} | device_names

    def _build_recipe(self, call: Call, fingerprinter: Fingerprinter) -> Recipe:
        if self._options.cache:
            settings = {name: value for name, value in call.parameters.items() if name not in self._unkeyed_names}
            recipe = Recipe.of(
                self.step_name,
                settings,
                source=self.function,
                libraries=self._options.libraries,
                fingerprinter=fingerprinter,
            )
        else:
            recipe = make_unique(Recipe.of(self.step_name, {}, source="uncached"))
        if self._options.gpu and not self._get_cluster(call):
            return add_device_kind(recipe, call.parameters["device"])
        return recipe


@overload
def step(function: StepFunction, /) -> Step: ...


@overload
def step(**options: Any) -> Callable[[StepFunction], Step]: ...


def step(
    function: StepFunction | None = None,
    *,
    libraries: Iterable[str] = (),
    gpu: bool = False,
    keep: bool = False,
    spread: bool = False,
    measures: bool = False,
    cache: bool = True,
    label: str | None = None,
    **prefect_options: Any,
) -> Step | Callable[[StepFunction], Step]:
    """Make `function(work, ...)` a cached Prefect task.

    The function writes files into `work.folder` and may return a small value, which becomes `artifact.result`. Its
    key covers its arguments, and the code, variables, data files and libraries that it can reach.

    Args:
        function: Given when the decorator is used without parentheses.
        libraries: Further distributions whose versions can change the result, such as a plugin that is never imported.
        gpu: Tag the task `gpu`, and after a miss lock the device that its `device` argument requests. With an
            argument named `runs_per_gpu`, that many calls share each GPU.
        keep: Let `simyard store gc` remove its artifacts only by key.
        spread: Let `submit` and `map` send it to the flow's Dask cluster, if there is one.
        measures: Disable caching, and on the CPU take an exclusive lock, for a step that measures speed.
        cache: With False, every call computes a new artifact.
        label: The name of each task run: a format string over the arguments.
        **prefect_options: Options of Prefect's `task`, such as `retries`, `timeout_seconds`, `tags` and hooks.
    """
    options = StepOptions(tuple(libraries), gpu, keep, spread, measures, cache and not measures)
    if label:
        prefect_options["task_run_name"] = label
    if function:
        return Step(function, options, **prefect_options)
    return partial(Step, options=options, **prefect_options)
