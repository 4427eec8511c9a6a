"""Fetching the motion that mjlab's tracking tasks follow."""

import shutil
import zipfile
from pathlib import Path

from simyard.errors import InputError, SimyardError, translate_read_errors
from simyard.runtime.children import Child
from simyard.store.backend import Backend

_WANDB_TIMEOUT_S = 600


def is_wandb_artifact(location: str) -> bool:
    return "://" not in location and not location.lower().endswith(".npz")


def validate_motion(location: str) -> None:
    """Raise InputError unless `location` is a local .npz file, a URL or an artifact name."""
    if is_wandb_artifact(location):
        if ":" not in location:
            forms = "an .npz file or URL, or a Weights & Biases artifact such as entity/project/name:latest"
            raise InputError(f"--tracking-motion must be {forms}, not {location!r}")
    elif "://" not in location:
        with translate_read_errors(location), Path(location).open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise InputError(f"{location}: not an .npz file")


def fetch_motion(location: str, download_directory: Path, python: str | None) -> Path:
    """Return a local file with the motion. For an artifact, the interpreter `python` must have wandb."""
    if is_wandb_artifact(location):
        with Child(python=python, quiet=True) as child:
            download = "simyard.throughput.workloads.wandb_files:download_file"
            return Path(
                child.call(download, location, "motion.npz", str(download_directory), timeout_s=_WANDB_TIMEOUT_S)
            )
    if "://" not in location:
        return Path(location)
    parent_url, _, name = location.rpartition("/")
    try:
        with Backend(parent_url).open(name) as source, (download_directory / "motion.npz").open("wb") as copy:
            shutil.copyfileobj(source, copy)
    except FileNotFoundError:
        raise SimyardError(f"{location} does not exist") from None
    return download_directory / "motion.npz"
