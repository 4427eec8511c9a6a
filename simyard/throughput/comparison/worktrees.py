"""Temporary worktrees of commits. Unlike `git worktree add`, they write nothing to the repository and run no hooks."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from simyard.errors import InputError, SimyardError
from simyard.runtime.entry_points import split_entry_point
from simyard.throughput.git import find_repository_root, resolve_commit, run_git

_SUBMODULE_MODE = "160000"
_BUILD_OUTPUT_LENGTH = 1000


@dataclass
class Worktrees:
    """The worktrees of the repository that holds `directory`, each created under `temporary_directory` when needed."""

    directory: Path
    temporary_directory: Path
    build_command: str | None
    timeout_s: float
    _paths: dict[str, Path] = field(default_factory=dict)

    @cached_property
    def checkout(self) -> Path:
        return find_repository_root(self.directory)

    @cached_property
    def _tracked_files(self) -> set[str]:
        names = run_git(self.checkout, "ls-files", "-z", "--recurse-submodules").split("\0")
        return {str(self.checkout / name) for name in names}

    def resolve_revision(self, flag: str, revision: str) -> str:
        """Return the full hash of `revision`, or raise an InputError that names `flag`."""
        if commit := resolve_commit(self.checkout, revision):
            return commit
        raise InputError(f"{flag}: {revision!r} is not a commit of {self.checkout}; a shallow clone may lack it")

    def check_out(self, commit: str) -> Path:
        """Return the built worktree of `commit`, or raise SimyardError if its build fails."""
        if commit not in self._paths:
            worktree = self.temporary_directory / commit[:16]
            _export_commit(self.checkout, commit, worktree)
            if self.build_command:
                _run_build_command(self.build_command, worktree, self.timeout_s)
            self._paths[commit] = worktree
        return self._paths[commit]

    def relocate_factory(self, factory: str, worktree: Path) -> str:
        """Return `factory` as `worktree` names it. A workload file that the commit lacks is copied into it."""
        location, name = split_entry_point(factory)
        file = find_workload_file(factory)
        if not (file and file.is_relative_to(self.checkout)):
            return factory
        if not (target := worktree / file.relative_to(self.checkout)).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
        return f"{target}:{name}" if location.endswith(".py") else factory

    def reject_checkout_imports(self, files: list[str]) -> None:
        """Raise SimyardError if one of the imported `files` is the checkout's, which would hide a commit's change."""
        if imported := sorted(self._tracked_files.intersection(files)):
            raise SimyardError(f"{imported[0]} was imported from the checkout, not from the commit's worktree")


@contextmanager
def open_worktrees(directory: Path, build_command: str | None, timeout_s: float) -> Iterator[Worktrees]:
    with TemporaryDirectory(prefix="simyard-worktrees-") as temporary_directory:
        yield Worktrees(directory, Path(temporary_directory).resolve(), build_command, timeout_s)


def find_workload_file(factory: str) -> Path | None:
    """Return the file of `file.py:Class`, or of `module:Class` if the module is under the working directory."""
    location, _ = split_entry_point(factory)
    file = Path(location if location.endswith(".py") else location.replace(".", "/") + ".py").resolve()
    return file if file.is_file() else None


def _export_commit(repository: Path, commit: str, worktree: Path) -> None:
    """Write the files of `commit`, and of its initialized submodules, through a temporary index."""
    worktree.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as index_directory:
        index = {"GIT_INDEX_FILE": f"{index_directory}/index"}
        run_git(repository, "-c", "core.splitIndex=false", "read-tree", commit, **index)
        run_git(repository, "checkout-index", "--all", "--force", f"--prefix={worktree}/", **index)
    for entry in run_git(repository, "ls-tree", "-r", "-z", commit).split("\0"):
        description, _, name = entry.partition("\t")
        if description.startswith(_SUBMODULE_MODE) and (repository / name / ".git").exists():
            _export_commit(repository / name, description.split()[2], worktree / name)


def _run_build_command(command: str, worktree: Path, timeout_s: float) -> None:
    try:
        completed = subprocess.run(
            command,
            shell=True,
            cwd=worktree,
            timeout=timeout_s,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    except subprocess.TimeoutExpired:
        raise SimyardError(f"--build-command exceeded its timeout of {timeout_s:g} s") from None
    if completed.returncode:
        output = completed.stdout[-_BUILD_OUTPUT_LENGTH:].strip()
        raise SimyardError(f"--build-command exited with status {completed.returncode}: {output}")
