"""Settings of the Reacher flows. Names and defaults are those of the original scripts."""

from collections.abc import Mapping
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from simyard.config import UNKEYED, Config, DeviceName, FlowConfig, LocalPath, OutputPath, Seed, UniqueTuple
from simyard.runtime.entry_points import EntryPoint, parse_code_choice, split_entry_point

DEFAULT_SIZE_PX = 64
FAST_SIZES_PX = range(32, 513)
LINK_LENGTH_M = 0.12
PROBE_FRAME_COUNT = 10_000
COLLECTED_EPISODE_LENGTH = 201
"""Rows in an episode that simyard collects: the reset state and 200 steps."""
MAX_ANGLE_RAD = 1e10
"""MuJoCo's own bound on a coordinate."""
MAX_PAIRS = 50_000_000
MAX_EPISODE_ROWS = 100_000_000
RESERVED_LOG_NAMES = ("epoch", "z_std", "r2_hz")
"""The columns of a training log that are not terms of the loss."""
BUILT_IN_ENCODERS = ("cnn",)
BUILT_IN_LOSSES = ("sigreg", "vicreg", "infonce")


def get_code_name(specification: str) -> str:
    """Return a built-in name unchanged, and the user's code by its name alone, without its file or module."""
    return split_entry_point(specification)[1] or specification


def _parse_numbers(names: str, *, is_optional: bool = False) -> BeforeValidator:
    """Accept one number for each of `names`, as a list or as comma-separated text, and optionally `none`."""

    def parse(value: Any) -> Any:
        items = [item.strip() for item in value.split(",")] if isinstance(value, str) else value
        if is_optional and (items is None or str(items).lower() == "['none']"):
            return None
        if not hasattr(items, "__len__") or len(items) != len(names.split(",")):
            raise ValueError(f"must be {names}" + " or none" * is_optional)
        return items

    return BeforeValidator(parse)


_Coordinate = Annotated[float, Field(ge=-0.25, le=0.25)]
_Intensity = Annotated[float, Field(ge=0, le=1)]
Target = Annotated[tuple[_Coordinate, _Coordinate] | None, _parse_numbers("X,Y", is_optional=True)]
Color = Annotated[tuple[_Intensity, _Intensity, _Intensity], _parse_numbers("R,G,B")]
SizePx = Annotated[int, Field(ge=8, le=2048)]
Floor = Literal["plain", "checker"]
Count = Annotated[int, Field(ge=1, le=MAX_PAIRS)]
Rho = Annotated[float, Field(ge=-1, le=1), AfterValidator(lambda rho: rho + 0.0)]  # So that -0.0 is 0.0.
Delta = Annotated[int, Field(ge=1)]
Lambda = Annotated[float, Field(ge=0, le=1)]
EncoderName = Annotated[str, AfterValidator(lambda name: parse_code_choice(BUILT_IN_ENCODERS, name))]
LossName = Annotated[str, AfterValidator(lambda name: parse_code_choice(BUILT_IN_LOSSES, name))]


class SceneConfig(Config):
    """What a frame shows, apart from the joint angles."""

    floor: Floor = "plain"
    """plain is what current MuJoCo draws; checker is the floor in the paper."""
    target: Target = (0.1, 0.1)
    """The target's position X,Y in metres, each within ±0.25, or none to hide it."""
    arm_color: Color = (0.7, 0.5, 0.3)
    """R,G,B of the two links, each from 0 to 1."""
    target_color: Color = (0.6, 0.3, 0.3)
    """R,G,B of the target."""
    floor_color: Color = (0.1, 0.2, 0.3)
    """R,G,B of the plain floor, and of the checker's upper left and lower right squares."""
    checker_color: Color = (0.2, 0.3, 0.4)
    """R,G,B of the checker's other two squares."""

    def with_size(self, size_px: int) -> "RenderConfig":
        """Return the settings that draw this scene at `size_px`, with the fast renderer if it draws that size."""
        return self.select_fields(
            RenderConfig, renderer="fast" if size_px in FAST_SIZES_PX else "mujoco", size_px=size_px
        )


class RenderConfig(SceneConfig):
    """Settings that determine a frame's pixels."""

    renderer: Literal["fast", "mujoco"] = "fast"
    """fast needs no GL and is within one 8-bit level of MuJoCo at most pixels. mujoco is the original renderer."""
    size_px: SizePx = DEFAULT_SIZE_PX
    """Edge length of each square frame, in pixels: 32 to 512, or with the mujoco renderer 8 to 2048."""

    @model_validator(mode="after")
    def _check_fast_size(self) -> Self:
        if self.renderer == "fast" and self.size_px not in FAST_SIZES_PX:
            sizes = f"{FAST_SIZES_PX[0]} to {FAST_SIZES_PX[-1]} px"
            raise ValueError(f"the fast renderer draws {sizes}; use --renderer mujoco for {self.size_px}")
        return self


def list_scene_differences(first: RenderConfig, second: RenderConfig) -> list[tuple[str, str, str]]:
    """Return the flag's name and both values, as they are typed, of each size or scene setting that differs."""

    def format_value(value: object) -> str:
        return ",".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()

    return [
        (name.replace("_", "-"), format_value(getattr(first, name)), format_value(getattr(second, name)))
        for name in (*SceneConfig.model_fields, "size_px")
        if getattr(first, name) != getattr(second, name)
    ]


class SpotCheckSettings(RenderConfig):
    spot_check_frames: Annotated[int, Field(ge=0, le=10_000)] = 32
    """Frames of each fast dataset to compare with MuJoCo's, where GL is present."""


class DatasetRenderConfig(SpotCheckSettings):
    render_seed: Seed = 9999
    """Seed of the training pairs' angles. It has no effect on the eval set."""


class EvalSettings(Config):
    n_eval: Count = 10_000
    """Frames in the eval set."""
    eval_seed: Seed = 8888
    """Seed of the eval set's angles."""


class PairSettings(DatasetRenderConfig):
    n_train: Count = 100_000
    """Pairs of frames. From episodes, it is rounded down to a multiple of their number."""


class EpisodeSource(Config):
    h5_path: LocalPath | None = None
    """Episodes in LeWM's HDF5 format. Without it, simyard collects episodes of a random policy."""
    n_episodes: Annotated[int, Field(ge=1, le=1_000_000)] = 10_000
    """Episodes to collect when there is no file."""
    episode_seed: Seed = 0
    """Seed of the collected episodes."""


class DatasetConfig(DatasetRenderConfig, FlowConfig):
    data_root: OutputPath = "data/reacher"  # type: ignore[assignment]
    """Directory under which the dataset's directory is written."""


class EvalConfig(EvalSettings, DatasetConfig):
    """Render the eval set: frames of Gaussian joint angles."""


class OuConfig(PairSettings, DatasetConfig):
    """Render pairs of frames whose Gaussian angles are one Ornstein-Uhlenbeck step apart."""

    rho: Rho
    """Correlation between the angles of a pair."""


class TrajConfig(EpisodeSource, PairSettings, DatasetConfig):
    """Diagnose episodes, and render pairs of frames that lie delta steps apart in them."""

    delta: Delta
    """Steps between the frames of a pair."""


class EpisodesConfig(SpotCheckSettings, FlowConfig):
    """Simulate and render episodes of a random policy, and write them as one HDF5 file in LeWM's format."""

    n_episodes: Annotated[int, Field(ge=1, le=MAX_EPISODE_ROWS // COLLECTED_EPISODE_LENGTH)] = 1_000
    """Episodes of 200 steps. LeWM's file has 10,000."""
    episode_seed: Seed = 0
    """Seed of the start states and actions. `traj` collects the same episodes from the same seed."""
    size_px: SizePx = 224
    """Edge length of each square frame, in pixels: 32 to 512, or with the mujoco renderer 8 to 2048."""
    target: Target = None
    """The target's position X,Y in metres, each within ±0.25. Default: none, which hides it, as LeWM does."""
    out: OutputPath = "data/reacher/episodes/reacher.h5"  # type: ignore[assignment]
    """The .h5 or .hdf5 file to write. Any other name is a directory, which gets reacher.h5."""


class OptimizerSettings(Config):
    """Training settings that all runs of a sweep share."""

    encoder: EncoderName = "cnn"
    """cnn, which is the paper's, or your own as file.py:name, called with (latent_dims, size_px) to build a module."""
    loss: LossName = "sigreg"
    """sigreg, vicreg, infonce, or your own as file.py:name, called with (first, second, lamb)."""
    latent_dims: Annotated[int, Field(ge=1, le=4096)] = 2
    """Size of the embedding."""
    epochs: Annotated[int, Field(ge=1)] = 100
    """Passes over the training pairs."""
    batch_size: Annotated[int, Field(ge=2)] = 256
    """Pairs in a step. The last partial batch of an epoch is dropped."""
    lr: Annotated[float, Field(gt=0)] = 3e-3
    """AdamW's learning rate in the first epoch. It falls along a cosine."""
    weight_decay: Annotated[float, Field(ge=0)] = 1e-4
    """AdamW's weight decay, on every parameter."""
    channels: Annotated[int, Field(ge=1, le=256)] = 32
    """Channels of the first convolution of the cnn encoder. Each later one doubles them."""
    directions: Annotated[int, Field(ge=1, le=4096)] = 256
    """Random directions that SIGReg draws at each step."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Number format of the convolutions. bfloat16 is meant for GPUs; on a CPU, float32 is also the faster."""

    @property
    def has_user_code(self) -> bool:
        return isinstance(self.encoder, EntryPoint) or isinstance(self.loss, EntryPoint)


class TrainingSettings(OptimizerSettings):
    """Every setting that determines one trained encoder, apart from its data."""

    lamb: Lambda = 1e-3
    """Weight of the regularizer in the loss; alignment has the rest. infonce does not use it."""
    seed: Seed = 0
    """Seed of the initial weights, the shuffling and SIGReg's directions."""


class DeviceSettings(Config):
    device: DeviceName = "auto"
    """auto, cpu, cuda or cuda:N. auto is a free GPU if there is any, else the CPU."""


class TrainConfig(TrainingSettings, DeviceSettings, EvalSettings, PairSettings, FlowConfig):
    """Train the encoder on pairs of frames, and score it on the eval set."""

    data_dir: LocalPath | None = None
    """A directory that `ou`, `traj` or the original script wrote. Without it, --n-train OU pairs are rendered."""
    eval_dir: LocalPath | None = None
    """A directory that `eval` or the original script wrote. Without it, --n-eval frames are rendered to match."""
    rho: Rho = 0.9
    """Correlation of the pairs that are rendered when there is no --data-dir."""
    out: OutputPath | None = None
    """Directory for checkpoint.pt and result.json. Default: results/reacher/<dataset>_lamb=<lamb>_seed=<seed>."""


class EvaluateConfig(DeviceSettings, EvalSettings, FlowConfig):
    """Score a checkpoint: fit linear probes on its embeddings of training frames, and test them on the eval set."""

    checkpoint: LocalPath | None = None
    """A checkpoint.pt of `train`, `sweep` or the original trainer."""
    untrained: bool = False
    """Score a newly initialized encoder, as a baseline, in place of a checkpoint."""
    encoder: EncoderName = "cnn"
    """The --encoder that the checkpoint was trained with: cnn, or file.py:name."""
    data_dir: LocalPath | None = None
    """Pairs on whose first 10,000 frames the probes are fitted. Without it, --n-fit Gaussian frames are rendered."""
    eval_dir: LocalPath | None = None
    """A directory that `eval` or the original script wrote. Without it, --n-eval frames are rendered."""
    n_fit: Annotated[int, Field(ge=1, le=PROBE_FRAME_COUNT)] = PROBE_FRAME_COUNT
    """Frames to render for fitting the probes."""
    render_seed: Seed = DatasetRenderConfig.model_fields["render_seed"].default
    """Seed of those frames' angles, which are the first ones of every OU dataset with this seed."""
    size_px: SizePx | None = None
    """Size of the rendered frames. Default: that of the directories, else that of the checkpoint, else 64."""
    out: OutputPath | None = None
    """Directory for evaluation.json and report.html. Default: results/reacher/evaluate/<checkpoint's directory>."""

    @classmethod
    def list_required_inputs(cls, values: Mapping[str, Any]) -> list[tuple[str, ...]]:
        return [("checkpoint", "untrained")]

    @model_validator(mode="after")
    def _require_one_encoder(self) -> Self:
        if self.untrained and self.checkpoint is not None:
            raise ValueError("--checkpoint conflicts with --untrained, which the smoke preset sets; add --no-untrained")
        if not self.untrained and self.checkpoint is None:
            raise ValueError("give either --checkpoint FILE or --untrained")
        return self


class SweepConfig(EpisodeSource, OptimizerSettings, DeviceSettings, EvalSettings, PairSettings, FlowConfig):
    """Run the whole study: every rho and delta, with every lambda and seed."""

    rhos: UniqueTuple[Rho] = (0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
    """One OU dataset for each."""
    deltas: UniqueTuple[Delta] = (1, 2, 4, 8, 16, 32, 64)
    """One trajectory dataset for each."""
    lambs: Annotated[UniqueTuple[Lambda], Field(min_length=1)] = (1e-3, 5e-3, 1e-2, 5e-2)
    """Values of lambda to try. The best is chosen on validation frames, never on the eval set."""
    seeds: Annotated[UniqueTuple[Seed], Field(min_length=1)] = (0, 1, 2)
    """One run for each, at every dataset and lambda."""
    out: OutputPath = "results/reacher"  # type: ignore[assignment]
    """Directory for the table, the report, the summaries and each run's directory."""
    runs_per_gpu: Annotated[Annotated[int, Field(ge=1, le=16)] | None, UNKEYED] = None
    """Runs that train at once on each GPU. Default: 4, or 1 with your own code or a model larger than the paper's."""

    @model_validator(mode="after")
    def _require_dataset(self) -> Self:
        if not self.rhos and not self.deltas:
            raise ValueError("a sweep needs at least one of --rhos and --deltas")
        return self

    def list_runs(self) -> list[TrainingSettings]:
        """Return the settings of each dataset's runs. InfoNCE does not use lambda, so it gets only the first."""
        lambs = self.lambs[:1] if self.loss == "infonce" else self.lambs
        return [self.select_fields(TrainingSettings, lamb=lamb, seed=seed) for lamb, seed in product(lambs, self.seeds)]

    def get_runs_per_gpu(self) -> int:
        """Return `runs_per_gpu`, or else a number of runs that fits the memory of any GPU."""
        is_small = not self.has_user_code and self.batch_size * self.channels * self.size_px**2 <= 256 * 32 * 64**2
        return self.runs_per_gpu or (4 if is_small else 1)


FLOWS = {
    "eval": EvalConfig,
    "ou": OuConfig,
    "traj": TrajConfig,
    "episodes": EpisodesConfig,
    "train": TrainConfig,
    "evaluate": EvaluateConfig,
    "sweep": SweepConfig,
}
