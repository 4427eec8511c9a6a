"""`export`, the task that writes an artifact into an output directory."""

import inspect
from collections.abc import Callable
from pathlib import Path

from simyard.runtime.reports import REPORT_PAGE, insert_output_path
from simyard.store import Artifact
from simyard.store.exports import Destination
from simyard.tasks.core.calls import Call
from simyard.tasks.core.context import get_flow_run
from simyard.tasks.core.task import CachedTask


def _export(
    artifact: Artifact, destination: Destination, write: Callable[[Path], None] | None = None, *, size_bytes: int = 0
) -> bool:
    """Write an artifact into an output directory, and return the directory. It is Cached if that is up to date.

    Args:
        artifact: The artifact, or its future.
        destination: The directory and the names of the files.
        write: Writes the files into the directory that it is given. By default they are copied from `artifact`.
        size_bytes: The approximate size of the files, to refuse a disk that is too small before writing.
    """

    def write_files(directory: Path) -> None:
        if write:
            write(directory)
        else:
            destination.copy_files(artifact, directory)
        for name in destination.names:
            if name.endswith(REPORT_PAGE):
                insert_output_path(directory / name, destination.folder.absolute())

    return destination.export(artifact, write_files, force=get_flow_run().force, size_bytes=size_bytes)


class Export(CachedTask[Path]):
    """A task whose cache is the output directory."""

    def find_cached(self, calls: list[Call]) -> None:
        for call in () if get_flow_run().force else calls:
            if (destination := call.parameters["destination"]).is_up_to_date(call.parameters["artifact"]):
                call.value = destination.folder

    def explain_miss(self, call: Call) -> tuple[str, float | None]:
        return "force is set" if get_flow_run().force else f"{self.get_output_directory(call)} lacks these files", None

    def get_output_directory(self, call: Call) -> Path:
        return Path(call.parameters["destination"].folder)

    def compute(self, call: Call) -> tuple[Path, bool]:
        was_written = _export(**call.parameters)
        return call.parameters["destination"].folder, not was_written


export = Export(
    "export",
    inspect.signature(_export).replace(return_annotation=Path),
    description=inspect.getdoc(_export),
    task_run_name="export {destination.folder.name}",
)
export.__doc__ = _export.__doc__
