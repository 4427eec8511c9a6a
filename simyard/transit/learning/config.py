"""Settings for training and tuning the transit policy."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from simyard.config import (
    UNKEYED,
    Config,
    DeviceName,
    FlowConfig,
    LocalPath,
    OutputPath,
    Seed,
    SortedTuple,
    UniqueTuple,
    format_flag,
)

MIN_GENERATED_STOPS = 5
"""The minimum number of stops in a generated city."""

StreetKind = Literal["mixed", "spanning", "nearest", "voronoi", "grid4", "grid8"]
DemandKind = Literal["mixed", "uniform", "clustered", "irregular"]
BaselineKind = Literal["none", "rolling", "greedy", "neural", "group"]
Fraction = Annotated[float, Field(ge=0, le=1)]
CitySize = Annotated[int, Field(ge=MIN_GENERATED_STOPS, le=1000)]
RouteCount = Annotated[int, Field(ge=1, le=1000)]
RouteStops = Annotated[int, Field(ge=2, le=1000)]


def check_stop_limits(min_stops: int, max_stops: int | None) -> None:
    if max_stops is not None and min_stops > max_stops:
        raise ValueError(f"--min-stops {min_stops} is above --max-stops {max_stops}")


def _reject_numeric_decay(value: object) -> object:
    """Refuse a number, which in the original trainer's configuration is the weight decay."""
    try:
        float(str(value))
    except ValueError:
        return value
    raise ValueError(
        f"must be true or false, not {value}: it switches learning-rate decay on. "
        f"For the original trainer's decay, write weight_decay: {value}"
    )


class ArchitectureConfig(Config):
    """The sizes of the policy network."""

    width: Annotated[int, Field(ge=1, le=1024)] = 32
    """Width of the stops' embeddings."""
    heads: Annotated[int, Field(ge=1, le=64)] = 4
    """Attention heads."""
    depth: Annotated[int, Field(ge=1, le=32)] = 3
    """Attention layers, each reaching one street further."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Dropout on each attention layer's output, in training."""
    scorer_width: Annotated[int, Field(ge=1, le=1024)] = 48
    """Width of the network that scores each action. Sampling time grows with it."""


class GenerationConfig(Config):
    """The distribution of generated cities."""

    city_stops: Annotated[SortedTuple[CitySize], Field(min_length=1)] = (20,)
    """Stops of a generated city. Given several, each city draws its own from the least to the greatest."""
    streets: StreetKind = "mixed"
    """Generator of the streets. mixed picks one of the five for each city."""
    demand: DemandKind = "uniform"
    """irregular has unequal stops, one-way flows, stops without demand, and non-terminals. mixed picks for each."""
    city_seed: Seed = 0
    """Seed of the stored cities."""


class ProblemConfig(Config):
    """The design problem that the policy is trained on."""

    n_routes: Annotated[SortedTuple[RouteCount], Field(min_length=1)] = (10,)
    """Route counts. A batch draws one from the least to the greatest; validation uses each."""
    min_stops: RouteStops = 2
    """Minimum number of stops on a route."""
    max_stops: RouteStops = 12
    """Maximum number of stops on a route."""
    vary_limits: bool = False
    """Ignore n_routes, min_stops and max_stops, and sample limits that suit each city's size."""
    alpha: Fraction | None = None
    """Weight of the passengers' time in the cost. Default: drawn for each city, as 0, 1, or between them."""
    force_linking: bool = False
    """While some demand is disconnected, forbid halting and paths that connect nothing new."""

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        check_stop_limits(self.min_stops, self.max_stops)
        return self


class LearningConfig(ArchitectureConfig, ProblemConfig, GenerationConfig):
    """All settings that affect a trained policy, except its stored cities."""

    dataset: Literal["stored", "endless", "city", "directory"] = "stored"
    """Train on a stored set of generated cities, on new ones all the time, on --city alone, or on --train-cities."""
    epochs: Annotated[int, Field(ge=1, le=100_000)] = 5
    """Passes over the training cities. With the neural baseline, the first only warms that up."""
    batch_size: Annotated[int, Field(ge=1, le=8192)] = 64
    """Cities in a batch."""
    samples: Annotated[int, Field(ge=1, le=256)] = 1
    """Networks sampled for each city of a batch."""
    baseline: BaselineKind = "neural"
    """What is subtracted from returns. group uses the city's other --samples, and learns fastest."""
    rolling_rate: Annotated[float, Field(gt=0, le=1)] = 0.1
    """Update rate of the rolling baseline's moving average."""
    discount: Fraction | None = None
    """Reward each route with its own cost reduction plus this fraction of later routes'. Default: the final cost."""
    reward_scale: Annotated[float, Field(gt=0, le=1e6)] = 1.0
    """Reward for each unit of cost saved."""
    optimizer: Literal[
        "Adam",
        "AdamW",
        "Adadelta",
        "Adafactor",
        "Adagrad",
        "Adamax",
        "ASGD",
        "NAdam",
        "RAdam",
        "RMSprop",
        "Rprop",
        "SGD",
    ] = "Adam"
    """PyTorch's optimiser of that name."""
    lr: Annotated[float, Field(gt=0, le=1)] = 0.0016
    """Learning rate."""
    weight_decay: Fraction = 0.00084
    """The optimiser's weight decay. Rprop has none."""
    entropy_weight: Annotated[float, Field(ge=0, le=10)] = 0.0
    """Bonus for each nat of entropy in an action."""
    decay: Annotated[bool, BeforeValidator(_reject_numeric_decay)] = False
    """Let the learning rate and the entropy bonus fall linearly to 0. For the original's `decay`, see weight_decay."""
    checkpoint_rate: Annotated[int, Field(ge=1)] = 1
    """Save the weights of every Nth epoch."""
    seed: Seed = 0
    """Seed of the weights, the shuffling, the augmentation and the actions."""
    threads: Annotated[int, Field(ge=1, le=256)] = 1
    """CPU threads for the networks. More than there are idle cores is far slower. It changes the result slightly."""

    @model_validator(mode="after")
    def _validate_baseline(self) -> Self:
        if self.baseline == "neural" and self.epochs < 2:
            raise ValueError(
                f"--epochs must be 2 or more with --baseline neural, not {self.epochs}: the first is a warm-up"
            )
        if self.baseline == "group" and self.samples < 2:
            raise ValueError(f"--baseline group needs --samples 2 or more, not {self.samples}")
        return self


class ExperimentConfig(LearningConfig, FlowConfig):
    """The settings that training and tuning share."""

    cities: Annotated[int, Field(ge=2, le=10_000_000)] = 32_768
    """Generated cities. A tenth is kept for validation."""
    city: LocalPath | None = None
    """For --dataset city: the common prefix of the city's files, such as dir/Mumford0, or its directory."""
    train_cities: LocalPath | None = None
    """A directory of your cities to train on, in it or in its subdirectories. It implies --dataset directory."""
    validation_cities: LocalPath | None = None
    """A directory of your cities that select the best epoch. Default: a tenth of the training cities."""
    device: DeviceName = "auto"
    """Where the networks run: auto, cpu, cuda or cuda:N. auto is a free GPU if there is any, else the CPU."""
    run_name: Annotated[str, Field(pattern=r"^\w[\w.=-]{0,99}$"), UNKEYED] = "policy"
    """The best policy is written as <run name>.pt."""

    @model_validator(mode="before")
    @classmethod
    def _infer_dataset(cls, values: Any) -> Any:
        is_implied = (
            isinstance(values, dict) and values.get("train_cities") and values.get("dataset", "stored") == "stored"
        )
        return values | {"dataset": "directory"} if is_implied else values

    @model_validator(mode="after")
    def _validate_cities(self) -> Self:
        for dataset, name in (("city", "city"), ("directory", "train_cities")):
            if (self.dataset == dataset) != ((path := getattr(self, name)) is not None):
                raise ValueError(
                    f"--dataset {dataset} and {format_flag(name)} go together, but dataset is {self.dataset} "
                    f"and {name} is {path}"
                )
        return self


class TrainConfig(ExperimentConfig):
    """Train a policy that constructs bus routes, and compare it with an untrained one."""

    test_cities: UniqueTuple[LocalPath] = ()
    """Benchmark cities to evaluate on as well, such as dir/Mumford0. They play no part in training."""
    test_samples: Annotated[int, Field(ge=1, le=1_000_000)] = 100
    """Networks sampled for each test city and alpha, of which the cheapest counts."""
    out: OutputPath | None = None
    """Directory for the policy, TensorBoard's file and the report. Default: results/transit/train_seed=<seed>."""


class TuningConfig(LearningConfig):
    """All settings that affect a trial, except its cities and the earlier trials."""

    search: Annotated[
        UniqueTuple[Literal["lr", "weight_decay", "dropout", "width", "heads", "depth"]], Field(min_length=1)
    ] = ("lr", "weight_decay", "dropout", "width", "heads", "depth")
    """The settings to search over. The first trial takes them as given."""
    startup_trials: Annotated[int, Field(ge=1)] = 5
    """Trials that finish before any is pruned, or proposed from their results."""


class TuneConfig(TuningConfig, ExperimentConfig):
    """Search for the policy's best settings with Optuna, pruning poor trials early."""

    trials: Annotated[int, Field(ge=1, le=10_000)] = 100
    """Trials in all. Raising it continues a finished search."""
    parallel: Annotated[int, Field(ge=1, le=256)] = 1
    """Trials that are proposed together, and so can run on several GPUs or workers."""
    rolling_rate: Annotated[float, Field(gt=0, le=1)] = 0.01
    """Update rate of the rolling baseline's moving average."""
    out: OutputPath | None = None
    """Directory for the best policy, its settings and the report. Default: results/transit/tune_seed=<seed>."""
