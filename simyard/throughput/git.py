"""Read-only queries of a Git repository."""

import os
import subprocess
from pathlib import Path

from simyard.errors import InputError


class GitError(InputError):
    """Git is missing, or a Git command failed."""


def run_git(directory: Path, *arguments: str, **variables: str) -> str:
    """Return the output of a Git command in `directory`, with `variables` added to its environment."""
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-C", str(directory), *arguments]
    try:
        completed = subprocess.run(command, capture_output=True, env=os.environ | variables)
    except OSError as error:
        raise GitError(f"cannot run git: {error.strerror}") from None
    if completed.returncode:
        raise GitError(f"git {arguments[0]} failed in {directory}: {os.fsdecode(completed.stderr).strip()}")
    return os.fsdecode(completed.stdout).removesuffix("\n")


def find_repository_root(directory: Path) -> Path:
    return Path(run_git(directory, "rev-parse", "--show-toplevel")).resolve()


def resolve_commit(directory: Path, revision: str) -> str | None:
    """Return the full hash of the commit that `revision` names, or None if there is none."""
    try:
        return run_git(directory, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except GitError:
        return None


def is_ancestor(directory: Path, ancestor: str, descendant: str) -> bool:
    """Return whether the commit `ancestor` is `descendant` or one of its ancestors."""
    return not run_git(directory, "rev-list", "--max-count=1", ancestor, f"^{descendant}", "--")
