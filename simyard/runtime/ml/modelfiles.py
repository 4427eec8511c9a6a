"""Serialization of weights. Loading runs no code from the file, and PyTorch is imported lazily."""

import io
import pickle
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from simyard.errors import InputError

if TYPE_CHECKING:
    from torch import nn

_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, EOFError, OSError, RuntimeError)
_CONTENT_ERRORS = (LookupError, TypeError, ValueError)


def serialize_state(state: Any) -> bytes:
    """Return `state` in PyTorch's format. PyTorch's own file writer reports a full disk as a RuntimeError."""
    import torch

    content = io.BytesIO()
    torch.save(state, content)
    return content.getvalue()


def deserialize_state(content: bytes) -> Any:
    """Load tensors and plain values onto the CPU, with `weights_only=True`."""
    import torch

    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)


@dataclass(frozen=True)
class PolicyFormat:
    """The format of one subject's policy files: weights, and plain values that describe the architecture."""

    tag: str
    version: int
    command: str
    """The command that writes such files, for error messages."""

    def pack(self, policy: "nn.Module", **description: Any) -> bytes:
        """Serialize the weights of `policy` with `description`."""
        weights = {name: tensor.cpu() for name, tensor in policy.state_dict().items()}
        return serialize_state({"format": self.tag, "version": self.version, **description, "weights": weights})

    def check(self, content: bytes, name: object) -> None:
        """Verify the archive's checksums, which PyTorch ignores. Raises InputError, naming `name`."""
        with self._translate_errors(name):
            if corrupt_member := zipfile.ZipFile(io.BytesIO(content)).testzip():
                raise zipfile.BadZipFile(corrupt_member)

    def unpack[M: "nn.Module"](self, content: bytes, name: object, build: Callable[[dict[str, Any]], M]) -> M:
        """Return the policy in `content`. `build` constructs an untrained one from the stored description."""
        self.check(content, name)
        with self._translate_errors(name):
            saved = deserialize_state(content)
            if not isinstance(saved, dict) or saved.get("format") != self.tag:
                raise ValueError(self.tag)
            if (version := saved["version"]) > self.version:
                raise InputError(f"{name} was written by a newer simyard (format {version}); upgrade to read it")
            policy = build(saved)
            policy.load_state_dict(saved["weights"])
        if not all(tensor.isfinite().all() for tensor in policy.state_dict().values()):
            raise InputError(f"{name} has weights that are NaN or infinite; if its training diverged, lower --lr")
        return policy

    @contextmanager
    def _translate_errors(self, name: object) -> Iterator[None]:
        try:
            yield
        except _ARCHIVE_ERRORS + _CONTENT_ERRORS as error:
            raise InputError(f"{name} is damaged, or is not a policy from `{self.command}`") from error
