"""Who made an artifact or ran a flow, with which command and from which inputs. None of this is part of a key."""

import getpass
import re
import shlex
import socket
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from simyard.runtime.terminal import redact_credentials
from simyard.store.code_fingerprint.libraries import get_library_versions

REDACTED = "REDACTED"
_SECRET_NAME = r"(?:passw(?:or)?d|secret|token|credentials?|auth(?:[-_]string)?|(?:api|access|private|secret)[-_]?key)"
_SECRET_NAME_PATTERN = re.compile(rf"[\w.-]*{_SECRET_NAME}", re.IGNORECASE)
_SECRET_ASSIGNMENT_PATTERN = re.compile(rf"""({_SECRET_NAME}["']?\s*[=:]\s*).+""", re.IGNORECASE | re.DOTALL)
_URL_QUERY_PATTERN = re.compile(r"(://[^\s?]{1,2000}\?)\S+")
_MAX_COMMAND_LENGTH = 2000
_GIT_TIMEOUT_S = 5


class Provenance(BaseModel, frozen=True):
    """The optional `provenance` of a manifest or a run. An unknown field is None or empty."""

    label: str | None = None
    command: str | None = None
    user: str | None = None
    host: str | None = None
    flow_run: str | None = None
    simyard_version: str | None = None
    git_commit: str | None = None
    """It ends in `-dirty` if a tracked file had uncommitted changes."""
    reason: str | None = None
    """Why the look-up missed."""
    inputs: list[str] = Field(default_factory=list)
    """The `<step>/<key>` of each artifact in the arguments."""
    input_files: list[str] = Field(default_factory=list)


def redact_text(text: str) -> str:
    """Remove URL credentials and queries, and whatever follows an assignment to a name such as `password`."""
    text = _URL_QUERY_PATTERN.sub(rf"\1{REDACTED}", redact_credentials(text))
    return _SECRET_ASSIGNMENT_PATTERN.sub(rf"\1{REDACTED}", text)


def redact_value(value: Any, name: str = "") -> Any:
    """Return the JSON value of the setting `name`, without the secrets in it."""
    if _SECRET_NAME_PATTERN.fullmatch(name) and not isinstance(value, bool | None):
        return REDACTED
    if isinstance(value, dict):
        return {key: redact_value(item, str(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_value(item) for item in value]
    return redact_text(value) if isinstance(value, str) else value


def format_command(arguments: list[str], secrets: Iterable[str] = ()) -> str:
    """Return a shell command without its secrets: the values of flags such as `--token`, and the given strings."""
    words, flag, secrets = [], "", list(filter(None, secrets))
    for argument in arguments:
        flag = argument if argument.startswith("--") else flag
        is_secret = argument != flag and _SECRET_NAME_PATTERN.fullmatch(flag)
        for secret in secrets:
            argument = argument.replace(secret, REDACTED)
        words.append(REDACTED if is_secret else redact_text(argument))
    return shlex.join(words)[:_MAX_COMMAND_LENGTH]


def _read_git_commit(directory: Path) -> str | None:
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    with suppress(OSError, subprocess.SubprocessError):
        output = subprocess.run(command, cwd=directory, capture_output=True, timeout=_GIT_TIMEOUT_S).stdout
        if commit := re.search(rb"^# branch\.oid ([0-9a-f]+)$", output, re.MULTILINE):
            return commit[1].decode() + ("-dirty" if re.search(rb"^[^#]", output, re.MULTILINE) else "")
    return None


def collect_provenance(git_directory: Path, secrets: Iterable[str] = ()) -> Provenance:
    """Describe this process, with the commit of the repository that holds `git_directory`."""
    user = None
    with suppress(KeyError, OSError):  # A container's user may have no name.
        user = getpass.getuser()
    version = None
    with suppress(Exception):  # A checkout on PYTHONPATH has no metadata.
        version = get_library_versions(["simyard"])["simyard"].partition("+")[0]
    program, *arguments = sys.argv or [""]
    program = Path(program).parent.name if program.endswith("__main__.py") else Path(program).name
    return Provenance(
        command=format_command([program, *arguments], secrets),
        user=user,
        host=socket.gethostname(),
        simyard_version=version,
        git_commit=_read_git_commit(git_directory),
    )


@cache
def get_process_provenance() -> Provenance:
    """Return the provenance of the artifacts that this process creates outside a step."""
    return collect_provenance(Path())
