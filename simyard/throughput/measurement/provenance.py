"""The machine, the commit and the branch of a measurement."""

import os
from contextlib import suppress
from pathlib import Path

from simyard.runtime.devices import CPU, Device
from simyard.runtime.hardware import describe_cpu
from simyard.throughput.git import GitError, is_ancestor, resolve_commit, run_git
from simyard.throughput.records import UNKNOWN_COMMIT

_DEFAULT_BRANCHES = ("main", "master", "trunk")


def describe_machine(device: Device) -> str:
    """Return the machine type. It always includes the CPU, which runs the Python part of a GPU workload."""
    return describe_cpu() if device == CPU else f"{device.kind}, {describe_cpu()}"


def find_commit(file: str | None) -> tuple[str, bool]:
    """Return the commit of the checkout that tracks `file`, and whether it has uncommitted changes.

    An installed package has no commit, even if its environment is inside another project's checkout.
    """
    if file is None:
        return UNKNOWN_COMMIT, False
    path = Path(file).resolve()
    try:
        run_git(path.parent, "ls-files", "--error-unmatch", "--", path.name)
        changes = run_git(path.parent, "status", "--porcelain", "--untracked-files=no")
        return run_git(path.parent, "rev-parse", "HEAD")[:7], bool(changes)
    except GitError:
        return UNKNOWN_COMMIT, False


def _list_default_branches(directory: Path) -> list[str]:
    with suppress(GitError):
        remote_head = run_git(directory, "symbolic-ref", "refs/remotes/origin/HEAD")
        return [*_DEFAULT_BRANCHES, remote_head.removeprefix("refs/remotes/origin/")]
    return list(_DEFAULT_BRANCHES)


def normalize_branch(directory: Path, name: str) -> str | None:
    """Return `name`, or None if it is a default branch of the repository that holds `directory`."""
    return None if name in _list_default_branches(directory) else name


def find_branch(directory: Path) -> str | None:
    """Return the branch that is checked out in `directory`, or None for the default branch or outside a repository."""
    try:
        if name := run_git(directory, "branch", "--show-current") or os.environ.get("GITHUB_HEAD_REF"):
            return normalize_branch(directory, name)
        references = [f"{remote}{name}" for name in _list_default_branches(directory) for remote in ("", "origin/")]
        tips = list(filter(None, (resolve_commit(directory, reference) for reference in references)))
        return "detached" if tips and not any(is_ancestor(directory, "HEAD", tip) for tip in tips) else None
    except GitError:
        return None
