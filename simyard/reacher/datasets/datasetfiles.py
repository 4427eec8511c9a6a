"""The original scripts' dataset format: its directory and file names, its reader and its writer."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from simyard.errors import InputError, translate_read_errors
from simyard.reacher.config import Floor, RenderConfig, SceneConfig, TrainingSettings, get_code_name
from simyard.reacher.datasets.latents import Poses
from simyard.reacher.frames import Frames, Images, iterate_chunks, select_first
from simyard.runtime.io.documents import format_validation_error

EVAL_VIEWS = ("",)
PAIR_VIEWS = ("_t", "_tp1")
"""A view is the suffix that a dataset's `z` and `img` files share."""
META_FILE, MEAN_FILE, STD_FILE = "meta.json", "img_mean.npy", "img_std.npy"
CHECKPOINT_FILE, RESULT_FILE, EVALUATION_FILE = "checkpoint.pt", "result.json", "evaluation.json"
_FLOOR_SAMPLE_SIZE = 16
_SCENE_KEY = "scene"


def list_array_files(views: Iterable[str]) -> list[str]:
    """Return the names of the angle files, then of the image files."""
    return [f"{kind}{view}.npy" for kind in ("z", "img") for view in views]


def format_ou_name(rho: float) -> str:
    """Name an OU dataset, with two decimals as in the original and more where needed to tell rhos apart."""
    return f"rho={np.format_float_positional(rho, min_digits=2)}"


def format_trajectory_name(delta: int) -> str:
    return f"delta={delta}"


def format_run_name(dataset: str, settings: TrainingSettings) -> str:
    """Name a run as the original does, such as `rho=0.90_lamb=1e-03_seed=0`, with any other encoder, loss or size."""
    name = f"{dataset}_lamb={np.format_float_scientific(settings.lamb, trim='-')}_seed={settings.seed}"
    for field in ("encoder", "loss", "latent_dims"):
        if (value := getattr(settings, field)) != TrainingSettings.model_fields[field].default:
            name += f"_{field}={get_code_name(str(value))}"
    return name


def write_images(path: Path, count: int, shards: Iterable[Frames]) -> None:
    """Write `count` images as one .npy file, a few megabytes at a time."""
    with path.open("wb") as file:
        for shard in shards:
            if not file.tell():
                header = {"descr": "|u1", "fortran_order": False, "shape": (count, *shard.background.shape)}
                np.lib.format.write_array_header_1_0(file, header)
            for images in iterate_chunks(shard):
                file.write(images.data)


@dataclass(frozen=True)
class Dataset:
    """An eval set, which has one view, or pairs, which have two."""

    name: str
    meta: dict[str, Any]
    poses: Poses
    """The joint angles of the first view."""
    views: list[Images | Frames]
    mean: NDArray[np.float32]
    std: NDArray[np.float32]
    render_config: RenderConfig
    """Settings that draw more frames of the same size and scene."""

    @property
    def size_px(self) -> int:
        return self.render_config.size_px

    def select_first(self, count: int) -> "Dataset":
        return replace(self, poses=self.poses[:count], views=[select_first(view, count) for view in self.views])


def describe_scene(config: SceneConfig) -> dict[str, Any]:
    """Return the entry of meta.json for a target or colours that the original scripts cannot draw, or else nothing."""
    scene = config.select_fields(SceneConfig)
    return {} if scene == SceneConfig(floor=scene.floor) else {_SCENE_KEY: scene.model_dump(mode="json")}


def infer_render_config(meta: dict[str, Any], images: Images | Frames) -> RenderConfig:
    """Return the settings that draw a dataset's size and scene."""
    scene = meta.get(_SCENE_KEY) or {"floor": detect_floor(images[:_FLOOR_SAMPLE_SIZE])}
    return SceneConfig.model_validate(scene).with_size(images.shape[-1])


def detect_floor(images: Images) -> Floor:
    """Return the floor that images in the default colours show, whatever their size and renderer."""
    # The blue of the upper left and lower left quarters is alike on the plain floor, and a third apart on the checker.
    size = images.shape[-1]
    left = images[:, 2, size // 8 : -size // 8, size // 8 : size // 2]
    upper, lower = np.array_split(left, 2, axis=1)
    return "checker" if np.median(lower) > 1.15 * np.median(upper) else "plain"


def read_dataset(directory: Path, views: tuple[str, ...]) -> Dataset:
    """Open a dataset that simyard or the original wrote. The images are memory-mapped.

    Raises:
        InputError: If a file is missing, or an array has the wrong type or shape or a non-finite value.
    """
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")
    if not (directory / f"img{views[0]}.npy").exists():
        commands = "`simyard reacher eval`" if views == EVAL_VIEWS else "`simyard reacher ou` or `traj`"
        raise InputError(
            f"{directory} holds no img{views[0]}.npy; name the dataset's directory, as {commands} prints it"
        )
    images = [_map_array(directory / f"img{view}.npy") for view in views]
    count, size_px = images[0].shape[:1], images[0].shape[-1:]
    for view, array in zip(views, images, strict=True):
        if array.dtype != np.uint8 or array.shape != (*count, 3, *size_px, *size_px):
            expected_shape = "(n, 3, size, size)" if view == views[0] else images[0].shape
            raise InputError(
                f"{directory}/img{view}.npy: must be uint8 of shape {expected_shape}, not {array.dtype} {array.shape}"
            )
    if not images[0].size:
        raise InputError(f"{directory}/img{views[0]}.npy: holds no frames")
    poses, meta = read_poses(directory, views[0], *count), read_json(directory / META_FILE)
    mean, std = (_read_floats(directory / name, (3,)) for name in (MEAN_FILE, STD_FILE))
    try:
        render_config = infer_render_config(meta, images[0])
    except ValidationError as error:
        raise InputError(f"{directory}: its size or scene is invalid: {format_validation_error(error)}") from None
    return Dataset(directory.name, meta, poses, list(images), mean, std, render_config)


def read_poses(directory: Path, view: str, count: int) -> Poses:
    """Read the `count` joint angles of one view."""
    return _read_floats(directory / f"z{view}.npy", (count, 2))


def _map_array(path: Path) -> NDArray[Any]:
    try:
        with translate_read_errors(path):
            array: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise InputError(f"{path}: truncated, or not a .npy file of numbers ({error})") from error
    return array


def _read_floats(path: Path, shape: tuple[int, ...]) -> NDArray[np.float32]:
    array = _map_array(path)
    if array.shape != shape or array.dtype.kind != "f":
        raise InputError(f"{path}: must be floats of shape {shape}, not {array.dtype} {array.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"{path}: row {np.argwhere(~np.isfinite(array))[0, 0]} is NaN or infinite")
    return np.array(array, np.float32)


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object, with NaN as None."""
    try:
        with translate_read_errors(path):
            content = json.loads(path.read_bytes(), parse_constant=lambda _: None)  # The original writes NaN.
    except ValueError as error:
        raise InputError(f"{path}: not JSON ({error})") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: must hold a JSON object")
    return content


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n")
