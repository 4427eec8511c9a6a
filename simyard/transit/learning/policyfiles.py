"""Read and write policy files: architecture, weights, input statistics and training settings.

Loading runs no code from the file. PyTorch is imported only to write or load one, so a flow can validate a file
without it.
"""

from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simyard.errors import InputError, translate_read_errors
from simyard.runtime.ml.modelfiles import PolicyFormat
from simyard.transit.learning.config import ArchitectureConfig

if TYPE_CHECKING:
    from simyard.transit.learning.model.policy import Policy

SHIPPED_POLICY = Path(str(resources.files("simyard.data") / "samples" / "transit" / "policy.pt"))

_FORMAT = PolicyFormat("simyard transit policy", 1, "simyard transit train")


def serialize_policy(policy: "Policy", **trained_with: Any) -> bytes:
    """Serialize a policy. Keyword arguments are added to its `trained_with`."""
    architecture = policy.architecture.model_dump()
    return _FORMAT.pack(policy, architecture=architecture, trained_with=policy.trained_with | trained_with)


def find_policy(path: Path | str | None = None) -> Path:
    """Return the policy file at `path`, the only one in that directory, or by default the bundled one.

    Raises:
        InputError: If the file is missing or corrupt, or the directory does not contain exactly one.
    """
    path = Path(path or SHIPPED_POLICY)
    if path.is_dir():
        candidates = sorted(path.glob("[!.]*.pt"))
        if len(candidates) != 1:
            raise InputError(f"{path} holds {len(candidates)} .pt files; name the policy's own file")
        path = candidates[0]
    with translate_read_errors(path):
        _FORMAT.check(path.read_bytes(), path)
    return path


def load_policy(path: Path | str | None = None, device: str = "cpu") -> "Policy":
    """Load a policy from a file or directory that `simyard transit train` wrote. Default: the bundled policy.

    Raises:
        InputError: If the file is missing, corrupt or of a newer format, or has non-finite weights.
    """
    file = find_policy(path)
    return parse_policy(file.read_bytes(), str(file)).to(device)


def parse_policy(content: bytes, name: str = "the policy") -> "Policy":
    """Deserialize a policy. `name` identifies it in error messages."""
    return _FORMAT.unpack(content, name, _create_from_description)


def _create_from_description(description: dict[str, Any]) -> "Policy":
    from simyard.transit.learning.model.policy import create_policy

    policy = create_policy(ArchitectureConfig(**description["architecture"]), 0)
    policy.trained_with = dict(description["trained_with"])
    return policy
