"""Settings of the driving flows."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from simyard.config import Config, DeviceName, FlowConfig, LocalPath, OutputPath, Seed, SortedTuple, UniqueTuple
from simyard.runtime.entry_points import parse_code_choice

SYNTHETIC_LOCATION = "Synthetic_Roundabout"
DEFAULT_OPTION_SPEEDS_MPS = (0.0, 2.0, 4.0, 6.0, 8.0)
MAX_OPTION_SPEED_MPS, MAX_SPEED_COUNT = 50.0, 16

Recordings = Annotated[UniqueTuple[Annotated[int, Field(ge=0, le=999)]], Field(min_length=1)]
UnitFraction = Annotated[float, Field(gt=0, le=1)]
LossWeight = Annotated[float, Field(ge=0, le=100)]
Inputs = Literal["raster", "features", "both"]
Actions = Literal["options", "accelerations"]
Mask = Literal["rectangles", "circles", "none"]
TrafficMode = Literal["replay", "reactive"]
StepLimit = Annotated[int, Field(ge=1, le=10_000)]
Baseline = Literal["expert", "idm", "bc", "rule-6", "rule-8", "random"]
BASELINES: tuple[str, ...] = get_args(Baseline)


def _validate_stop_speed(speeds: tuple[float, ...]) -> tuple[float, ...]:
    if speeds[0] != 0:
        raise ValueError("must include 0 for the fallback")
    return speeds


def _split_names(names: Any) -> Any:
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names or ()


OptionSpeeds = Annotated[
    SortedTuple[Annotated[float, Field(ge=0, le=MAX_OPTION_SPEED_MPS)]],
    Field(min_length=2, max_length=MAX_SPEED_COUNT),
    AfterValidator(_validate_stop_speed),
]
Locations = Annotated[UniqueTuple[str], BeforeValidator(_split_names, json_schema_input_type=list[str] | str | None)]


class ControlConfig(Config):
    """The raster and the options' durations. A policy requires those that it was trained with."""

    raster_px: Annotated[int, Field(ge=8, le=128)] = 36
    """Edge length of the square view, in pixels."""
    metres_per_px: Annotated[float, Field(ge=0.05, le=20)] = 2.0
    """Scale of the view."""
    option_steps: Annotated[SortedTuple[Annotated[int, Field(ge=1, le=100)]], Field(min_length=1, max_length=8)] = (
        5,
        10,
        20,
    )
    """Durations of the options, in steps of 0.1 s. There is one option for each speed and duration."""


class EpisodeConfig(Config):
    traffic: TrafficMode = "replay"
    """replay follows the recording. reactive also brakes for the ego, and then returns to the recording."""
    mask: Mask = "rectangles"
    """Vehicle shapes for the safety mask. none also disables early termination."""
    max_steps: StepLimit | None = None
    """Steps of 0.1 s after which an episode times out. Default: twice the vehicle's recorded time, at least 1000."""


class Rules(EpisodeConfig, ControlConfig):
    """The simulator's settings."""

    option_speeds_mps: OptionSpeeds = DEFAULT_OPTION_SPEEDS_MPS
    """Target speeds of the options. They must include 0, for the fallback."""
    road_edges: Literal["all", "curbs"] = "all"
    """The lines in the raster: curbstones, guard rails and road borders, or only curbstones."""

    @property
    def option_count(self) -> int:
        return len(self.option_speeds_mps) * len(self.option_steps)


class ArchitectureConfig(Config):
    inputs: Inputs = "features"
    """Policy inputs: the raster through a CNN, situation and option features, or both."""
    hidden: Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(min_length=1, max_length=8)] = (128, 128)
    """Widths of the policy's hidden layers."""


class NetworkTrainingConfig(ArchitectureConfig):
    seed: Seed = 0
    """Seed for initialization, ego selection, action sampling and shuffling."""
    threads: Annotated[int, Field(ge=1, le=256)] = 1
    """CPU threads for the networks; keep it within the idle core count. It changes the result slightly."""


class Learning(NetworkTrainingConfig):
    """The GAIL hyperparameters."""

    rounds: Annotated[int, Field(ge=1, le=1_000_000)] = 120
    """Training rounds, each with a rollout, discriminator updates and PPO updates."""
    environments: Annotated[int, Field(ge=1, le=8192)] = 128
    """Number of parallel environments."""
    rollout_threads: Annotated[int, Field(ge=1, le=256)] = 2
    """CPU threads that share the environments. It changes the result slightly."""
    decisions: Annotated[int, Field(ge=1, le=1024)] = 16
    """Decisions of each environment in a round."""
    passes: Annotated[int, Field(ge=1, le=100)] = 2
    """PPO epochs over each round's decisions."""
    minibatch: Annotated[int, Field(ge=2)] = 256
    """Decisions in a PPO step."""
    lr: UnitFraction = 1e-3
    """The policy's learning rate in the first round. It falls linearly to 0."""
    gamma: Annotated[float, Field(gt=0, lt=1)] = 0.99
    """Discount for each step of 0.1 s."""
    gae_lambda: Annotated[float, Field(ge=0, le=1)] = 0.95
    """Decay of the advantage estimate for each decision."""
    clip: UnitFraction = 0.2
    """PPO's clipping range."""
    entropy_weight: LossWeight = 0.03
    """Weight of the entropy bonus in the first round. It falls linearly to 0."""
    arrival_reward: LossWeight = 1.0
    """Reward per step after arrival. Below ln 2, the reward at discriminator output 0.5, it favors waiting."""
    collision_cost: LossWeight = 6.0
    """Cost of every step after a collision."""
    acceleration_cost: LossWeight = 0.03
    """Cost per step for each (m/s²)² of acceleration, which the discriminator does not observe."""
    tracking_cost: LossWeight = 8.0
    """Cost of each metre by which the distance from the recorded position grows. Reducing it earns as much."""
    stalled_fraction: Annotated[float, Field(ge=0, le=1)] = 0.1
    """Fraction of training episodes that start after a long standstill, so that the policy learns to drive on."""
    discriminator_inputs: Inputs = "features"
    """Discriminator inputs. raster also includes the speed."""
    discriminator_steps: Annotated[int, Field(ge=1, le=1000)] = 8
    """Discriminator updates per round."""
    discriminator_batch: Annotated[int, Field(ge=1, le=8192)] = 256
    """Expert steps per discriminator update, with an equal number of policy steps."""
    discriminator_lr: UnitFraction = 1e-3
    """The discriminator's learning rate in the first round. It decays linearly to 0."""
    discriminator_noise: LossWeight = 0.2
    """Standard deviation of the noise on its standardized features, which hides the options' discrete speeds."""


class CloningConfig(NetworkTrainingConfig):
    """The hyperparameters of the behaviour-cloning baseline, which has the policy's inputs."""

    bc_steps: Annotated[int, Field(ge=1, le=10_000_000)] = 500
    """Updates of the behaviour-cloning baseline, each on 128 expert steps."""


class SynthesisConfig(Config):
    synthetic_s: Annotated[float, Field(ge=1, le=3600)] = 300.0
    """Length of each synthetic recording, in seconds."""


class ExperimentConfig(SynthesisConfig, ControlConfig, CloningConfig, FlowConfig):
    """Settings shared by training and evaluation."""

    data: LocalPath | None = None
    """Directory with maps/ and trackfiles/ or recorded_trackfiles/. Without it, a synthetic roundabout is generated."""
    location: Locations = ()
    """Location names, such as DR_USA_Roundabout_FT. Optional if the data has only one."""
    test_location: Locations = ()
    """Locations to evaluate on, each with its own results. Default: --location."""
    test: Recordings | None = None
    """Numbers of the recordings to evaluate on. Default: 4 or else the last of a --location, and all of any other."""
    option_speeds_mps: OptionSpeeds | None = None
    """Target speeds of the options, with 0. Default: steps of 2 that cover the training recordings, else 0 to 8."""
    animate: int | None = None
    """track_id, in the first test recording, of the episode to animate. Default: the one with the longest path."""
    check_map: bool = True
    """Refuse a map that does not match the recorded positions."""
    device: DeviceName = "auto"
    """Where the networks train: auto, cpu, cuda or cuda:N. In `train`, auto takes a GPU only for rasters."""

    @property
    def cloning(self) -> CloningConfig:
        return self.select_fields(CloningConfig, inputs=self.inputs or CloningConfig().inputs)

    @model_validator(mode="after")
    def _validate_location(self) -> Self:
        for flag, names in (("--location", self.location), ("--test-location", self.test_location)):
            if self.data is None and names not in ((), (SYNTHETIC_LOCATION,)):
                raise ValueError(f"{flag} {','.join(names)} needs --data, the directory that holds its recordings")
        return self


class TrainConfig(Learning, ExperimentConfig, EpisodeConfig):
    """Train a policy on recorded drivers, then evaluate it beside the baselines."""

    train: Recordings | None = None
    """Numbers of the recordings to learn from. Default: each location's first four, without the test recordings."""
    ego: int | None = None
    """Learn from this track_id of the first training recording alone. Default: from every vehicle."""
    out: OutputPath | None = None
    """Directory for policy.pt and the report. Default: results/driving/<location>_seed=<seed>."""

    @property
    def training_device(self) -> str:
        """The simulator runs on the CPU, so only a CNN is large enough to repay the transfers to a GPU."""
        has_cnn = {self.inputs, self.discriminator_inputs} != {"features"}
        return "cpu" if self.device == "auto" and not has_cnn else self.device


class EvaluateConfig(ExperimentConfig):
    """Evaluate a saved policy, your own driver or a baseline, beside the baselines."""

    policy: LocalPath | None = None
    """A policy.pt from `train`, or its directory. It determines the raster and the options."""
    driver: Annotated[str, AfterValidator(lambda name: parse_code_choice(BASELINES, name))] | None = None
    """Instead of a policy: expert, idm, bc, rule-6, rule-8, random, or your file.py:name(observations, masks)."""
    inputs: Inputs | None = None  # type: ignore[assignment]
    """What your driver and behaviour cloning observe. Default: raster for your driver, else features."""
    actions: Actions = "options"
    """What your driver returns: option indices, or accelerations from -1 to 1 for one step."""
    sample: bool = False
    """Sample the policy's options with --seed, instead of taking the most probable one."""
    closed_loop: bool = False
    """Let each driver control all the vehicles at once."""
    traffic: TrafficMode | None = None
    """Whether the other vehicles brake for the ego. Default: as the policy was trained, else replay."""
    mask: Mask | None = None
    """Vehicle shapes for the safety mask. Default: the policy's, else rectangles."""
    max_steps: StepLimit | None = None
    """Steps of 0.1 s after which an episode times out. Default: the policy's, else as in `train`."""
    train: Recordings | None = None
    """Numbers of the recordings for behaviour cloning to learn from. Without them, that baseline is left out."""
    out: OutputPath | None = None
    """Directory for the report. Default: results/driving/<policy or driver>_on_<location>_<recordings>."""

    @classmethod
    def list_required_inputs(cls, values: Mapping[str, Any]) -> list[tuple[str, ...]]:
        return [("policy", "driver")]

    @model_validator(mode="after")
    def _validate_subject(self) -> Self:
        if (self.policy is None) == (self.driver is None):
            raise ValueError("give either --policy or --driver")
        if self.driver == "bc" and self.train is None:
            raise ValueError("--driver bc needs --train, the recordings to learn from")
        if self.sample and self.policy is None:
            raise ValueError("--sample needs --policy; a --driver chooses its own actions")
        if self.actions != "options" and not self.has_user_driver:
            raise ValueError(f"--actions {self.actions} needs --driver file.py:name")
        if self.closed_loop and self.traffic:
            raise ValueError("--closed-loop has no other traffic; leave out --traffic")
        return self

    @property
    def has_user_driver(self) -> bool:
        return self.driver is not None and self.driver not in BASELINES

    @property
    def driver_inputs(self) -> Inputs:
        return self.inputs or "raster"


class SynthesizeConfig(SynthesisConfig):
    """Write a synthetic roundabout's map and recordings in INTERACTION's formats."""

    out: OutputPath
    """A new or empty directory, for use as --data."""
    recordings: Recordings = (0, 1, 2, 3, 4)
    """Numbers of the recordings, which are also their seeds."""


FLOWS = {"train": TrainConfig, "evaluate": EvaluateConfig}
