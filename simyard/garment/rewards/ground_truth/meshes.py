"""Reading ground-truth meshes and specifications, which may be replaced after they were indexed."""

from functools import lru_cache
from typing import NamedTuple

from simyard.errors import InputError, translate_read_errors
from simyard.garment.geometry.arrays import Surface
from simyard.garment.meshfiles import merge_seam_duplicates, read_surface
from simyard.garment.pattern import Pattern, parse_pattern
from simyard.garment.patternfiles import MAX_TEXT_BYTES, SPEC_SUFFIX, PatternError
from simyard.garment.rewards.ground_truth.trees import FileVersion, open_tree
from simyard.garment.rewards.results import STORAGE, UNREADABLE_TRUTH, EvaluationError, attribute_errors


class GroundTruthRef(NamedTuple):
    """The location of a ground-truth mesh."""

    root: str
    path: str

    @property
    def specification_path(self) -> str:
        return self.path.rpartition("_sim.")[0] + SPEC_SUFFIX


class SampleVersion(NamedTuple):
    """The version of each of a sample's files, or None if it does not exist."""

    mesh: FileVersion | None
    specification: FileVersion | None


def get_sample_version(truth: GroundTruthRef) -> SampleVersion:
    return SampleVersion(get_truth_version(truth), open_tree(truth.root).get_version(truth.specification_path))


def get_truth_version(truth: GroundTruthRef) -> FileVersion | None:
    """Return the current version of the mesh file, or None if it does not exist."""
    return open_tree(truth.root).get_version(truth.path)


@lru_cache(maxsize=8)
def read_truth(truth: GroundTruthRef, version: FileVersion | None) -> Surface:
    """Read the mesh [cm], with seam duplicates merged.

    Raises:
        EvaluationError: If the file is invalid or missing, or no longer has `version`.
    """
    try:
        with open_tree(truth.root).fetch_file(truth.path) as path:
            try:
                surface = merge_seam_duplicates(read_surface(path))
            except InputError as error:
                raise EvaluationError(UNREADABLE_TRUTH, str(error).replace(str(path), truth.path)) from None
    except FileNotFoundError:
        raise EvaluationError(UNREADABLE_TRUTH, f"{truth.path}: no such file") from None
    if get_truth_version(truth) != version:
        raise EvaluationError(STORAGE, f"{truth.path} changed while it was being read")
    return surface


@lru_cache(maxsize=8)
def read_true_pattern(truth: GroundTruthRef, version: FileVersion | None) -> Pattern | None:
    """Return the sample's pattern, or None if it has no specification or an invalid one.

    Raises:
        EvaluationError: If the file is unreadable, or no longer has `version`.
    """
    if version is None:
        return None
    tree, path = open_tree(truth.root), truth.specification_path
    with attribute_errors(STORAGE), translate_read_errors(f"{truth.root}/{path}"):
        text = tree.read(path, min(version[0], MAX_TEXT_BYTES + 1))
    if tree.get_version(path) != version:
        raise EvaluationError(STORAGE, f"{path} changed while it was being read")
    try:
        return parse_pattern(text)
    except PatternError:
        return None
