"""Detect dm-control, which pip cannot install as a requirement because its own requirement labmaze does not build."""

import shlex
import sys
from importlib.util import find_spec

from simyard.errors import InputError

DM_CONTROL_REQUIREMENT = "dm-control==1.0.54"


def has_dm_control() -> bool:
    """Return whether dm_control is installed, without importing it."""
    return find_spec("dm_control") is not None


def require_dm_control(feature: str) -> None:
    """Raise InputError, with the command that installs dm-control, if `feature` cannot run without it."""
    if has_dm_control():
        return
    if find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install"]
    else:
        installer = ["uv", "pip", "install", "--python", sys.executable]
    command = shlex.join([*installer, "--no-deps", DM_CONTROL_REQUIREMENT])
    raise InputError(f"dm-control is not installed, and {feature} needs it. Add it with: {command}")
