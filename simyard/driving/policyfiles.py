"""Reading and writing of policy.pt: a policy's weights, rules and training settings."""

from pathlib import Path
from typing import Any

from simyard.driving.config import ArchitectureConfig, Rules
from simyard.driving.outputs import resolve_policy_file
from simyard.driving.policies.models import Policy
from simyard.errors import translate_read_errors
from simyard.runtime.ml.determinism import seed_initialization
from simyard.runtime.ml.modelfiles import PolicyFormat

_FORMAT = PolicyFormat("simyard.driving.policy", 2, "simyard driving train")


def save_policy(policy: Policy, path: Path) -> None:
    rules, architecture = (part.model_dump(mode="json") for part in (policy.rules, policy.architecture))
    path.write_bytes(_FORMAT.pack(policy, rules=rules, architecture=architecture, trained_with=policy.trained_with))


def load_policy(path: str | Path) -> Policy:
    """Load policy.pt from its path or its directory.

    Raises:
        InputError: If the file is missing, corrupt, or has non-finite weights.
    """
    file = resolve_policy_file(Path(path).expanduser())
    with translate_read_errors(file):
        return parse_policy(file.read_bytes(), str(file))


def parse_policy(content: bytes, name: str = "the policy") -> Policy:
    return _FORMAT.unpack(content, name, _build_policy)


def _build_policy(saved: dict[str, Any]) -> Policy:
    if saved["version"] == 1:
        saved = _migrate_version_1(saved)
    with seed_initialization(0):
        policy = Policy(Rules(**saved["rules"]), ArchitectureConfig(**saved["architecture"]))
    policy.trained_with = dict(saved["trained_with"])
    return policy


def _migrate_version_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Such a policy saw only curbstones, and was trained on one location."""
    training = saved.get("trained_with", {})
    recordings = {"recordings": {training["location"]: training["train"]}} if "train" in training else {}
    return saved | {"rules": saved["rules"] | {"road_edges": "curbs"}, "trained_with": training | recordings}
