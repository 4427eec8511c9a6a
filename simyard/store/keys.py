"""Cache keys, which cover everything that can change a step's result."""

import dataclasses
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from pydantic import BaseModel, Field

from simyard.store.backend import Backend
from simyard.store.code_fingerprint.libraries import get_library_versions, get_versions_with_requirements
from simyard.store.digests import hash_json
from simyard.store.fingerprints import Fingerprinter

STEP_PATTERN = r"[A-Za-z0-9_][\w.-]*"
KEY_DIGITS = 32

_PYTHON_VERSION = "{}.{}".format(*sys.version_info)


@dataclasses.dataclass(frozen=True)
class Listing:
    """A local or remote tree that is too large to read, keyed by its names, sizes, and modification times or ETags."""

    url: str

    def cache_identity(self) -> str:
        entries = Backend(self.url).list_files("")
        return hash_json({name: dataclasses.astuple(entry) for name, entry in entries.items()})


def get_subject(name: str) -> str:
    """Return the subject of a step or lease name, which is its first component."""
    return name.partition(".")[0]


class Recipe(BaseModel, frozen=True):
    """The parts of a key. The manifest stores them, so that two keys can be compared part by part."""

    step: str = Field(pattern=f"^{STEP_PATTERN}$")
    source: str
    """The fingerprint of the code."""
    settings: dict[str, Any]
    """The fingerprint of each argument."""
    versions: dict[str, str]
    """The version of Python and of each library that the code and the arguments reach."""

    @classmethod
    def of(
        cls,
        step: str,
        settings: Mapping[str, Any],
        *,
        source: str | Callable[..., Any] | tuple[Callable[..., Any], ...],
        libraries: Iterable[str] = (),
        fingerprinter: Fingerprinter | None = None,
    ) -> Self:
        """Build the recipe of one call.

        Args:
            step: The name under which the artifact is stored.
            settings: The arguments that can change the result.
            source: The function that computes the result, its `module:name` if it should not be imported, or a
                version string that you change with its code. A tuple adds the classes of objects that the
                function receives but `settings` does not hold.
            libraries: Further distributions whose versions can change the result.
            fingerprinter: Shared between the recipes of a batch, so that common code and files are read once.
        """
        fingerprinter = fingerprinter or Fingerprinter()
        fingerprinter.distributions = set(get_library_versions(libraries))
        if isinstance(source, str):
            code = fingerprinter.fingerprint_entry_point(source) or source
        else:
            code = fingerprinter.fingerprint_once(source)
        return cls(
            step=step,
            source=code if isinstance(code, str) else hash_json(code),
            settings={name: fingerprinter.fingerprint_once(value) for name, value in settings.items()},
            versions={
                "python": _PYTHON_VERSION,
                **get_versions_with_requirements(frozenset(fingerprinter.distributions)),
            },
        )

    @property
    def key(self) -> str:
        return hash_json(vars(self))[:KEY_DIGITS]
