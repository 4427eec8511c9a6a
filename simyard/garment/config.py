"""Settings for drapes and rewards. Simulation settings are named and nested as in GarmentCode's sim-props files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from simyard.config import (
    UNKEYED,
    Config,
    DeviceName,
    FlowConfig,
    LocalPath,
    Location,
    OutputPath,
    StoreConfig,
    format_flag,
)

Quality = Literal["full", "coarse"]
AttachmentLabel = Literal["lower_interface", "right_collar", "left_collar", "strapless_top"]
NonNegative = Annotated[float, Field(ge=0, le=1e12)]
FrameCount = Annotated[int, Field(ge=0, le=100_000)]
BodySet = Literal["default_body", "random_body"]
Metric = Literal["surface", "vertex"]
WorkerCount = Annotated[int, Field(ge=1, le=1024)]


class _PropsSection(Config):
    ignored_keys: ClassVar[frozenset[str]] = frozenset()
    """GarmentCode keys that are accepted and have no effect; see docs/garment.md."""

    @model_validator(mode="before")
    @classmethod
    def _drop_ignored_keys(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: item for key, item in value.items() if key not in cls.ignored_keys}
        return value


class Material(_PropsSection):
    """The `sim.config.material` section of a sim-props file."""

    ignored_keys = frozenset({"garment_tri_ka", "garment_tri_ke", "garment_tri_kd", "spring_kd"})

    spring_ke: Annotated[float, Field(gt=0, le=1e12)] = 50_000.0
    """Stretch stiffness of each edge."""
    garment_edge_ke: NonNegative = 1.0
    """Bending stiffness. GarmentCodeData uses 1, 100 and 500."""
    garment_edge_kd: NonNegative = 10.0
    """Bending damping."""
    fabric_density: Annotated[float, Field(ge=1e-3, le=1e3)] = 1.0
    """Mass per cm2."""
    fabric_thickness: Annotated[float, Field(ge=0, le=1e3)] = 0.1
    """Mass added to each vertex of a 1 cm mesh, which is this key's only effect in GarmentCode."""
    fabric_friction: NonNegative = 0.5
    """Averaged with the body's friction."""


class Options(_PropsSection):
    """The `sim.config.options` section of a sim-props file."""

    ignored_keys = frozenset(
        {
            "cloth_reference_k",
            "store_panels",
            "store_vertex_normals",
            "smoothing_total_smoothing_factor",
            "smoothing_recover_start_frame",
            "smoothing_num_steps",
            "smoothing_frame_gap_between_steps",
        }
    )

    enable_triangle_particle_collisions: bool = True
    """Enable vertex-triangle self-contact."""
    enable_edge_edge_collisions: bool = True
    """Retract edges that intersect the cloth."""
    enable_body_collision_filters: bool = True
    """Leg panels ignore the arms and the other leg's far side, and body panels ignore `face_internal`."""
    enable_global_collision_filter: bool = True
    """Disable self-contact where the cloth intersects itself, so that it can untangle."""
    enable_cloth_reference_drag: bool = True
    """Where cloth of two body parts intersects, pull each toward its own part."""
    cloth_reference_margin: NonNegative = 0.1
    """Distance above the contact offset at which reference drag stops, in cm."""
    global_damping_factor: NonNegative = 0.25
    """Air drag, per cm travelled."""
    global_damping_effective_velocity: NonNegative = 0.0
    """No drag below this speed, in cm/s."""
    global_max_velocity: Annotated[float, Field(gt=0, le=1e12)] = 25.0
    """Speed limit of every vertex, in cm/s. It also sets how fast seams close."""
    enable_attachment_constraint: bool = True
    """Constrain labelled or inferred edges for the first `attachment_frames` frames."""
    attachment_frames: FrameCount = 400
    attachment_label_names: tuple[AttachmentLabel, ...] = (
        "lower_interface",
        "right_collar",
        "left_collar",
        "strapless_top",
    )
    attachment_stiffness: tuple[NonNegative, ...] = (1000.0, 1000.0, 1000.0, 1000.0)
    attachment_damping: tuple[NonNegative, ...] = (10.0, 0.0, 0.0, 0.0)
    body_collision_thickness: Annotated[float, Field(ge=0, le=10)] = 0.25
    """Contact offset from the body, in cm, not counting the cloth's radius of 0.1 cm."""
    body_friction: NonNegative = 0.5

    @model_validator(mode="before")
    @classmethod
    def _reject_unimplemented_features(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        switches = ("enable_body_smoothing", "enable_particle_particle_collisions")
        for key in switches:
            if value.get(key):
                raise ValueError(f"cannot enable {key}: it is not implemented, so it must be false")
        return {key: item for key, item in value.items() if key not in switches}

    @model_validator(mode="after")
    def _validate_attachment_lists(self) -> Self:
        if min(len(self.attachment_stiffness), len(self.attachment_damping)) < len(self.attachment_label_names):
            raise ValueError("needs an attachment_stiffness and attachment_damping for each of attachment_label_names")
        return self


class SimProps(_PropsSection):
    """The `sim.config` section of a sim-props file. A frame is 1/60 s."""

    ignored_keys = frozenset({"max_frame_time", "max_meshgen_time", "max_sim_time", "optimize_storage"})

    resolution_scale: Annotated[float, Field(ge=0.25, le=5)] = 1.0
    """Edge length of the finished mesh, in cm."""
    max_sim_steps: Annotated[FrameCount, Field(ge=1)] = 2400
    """A garment that is not at rest after this many frames fails."""
    zero_gravity_steps: FrameCount = 10
    static_threshold: NonNegative = 0.03
    """A vertex is at rest if it moves less than this per frame, as |dx| + |dy| + |dz| in cm."""
    non_static_percent: Annotated[float, Field(ge=0, le=100)] = 1.5
    """A garment is at rest if at most this percentage of its vertices move."""
    max_body_collisions: Annotated[int, Field(ge=0)] = 35
    max_self_collisions: Annotated[int, Field(ge=0)] = 300
    ground: bool = False
    """Whether there is a floor."""
    material: Material = Material()
    options: Options = Options()


class RenderProps(_PropsSection):
    """The `render.config` section of a sim-props file."""

    ignored_keys = frozenset({"front_camera_location", "uv_texture"})

    resolution: tuple[Annotated[int, Field(ge=16, le=4096)], Annotated[int, Field(ge=16, le=4096)]] = (800, 800)
    sides: tuple[Literal["front", "back"], ...] = ("front", "back")


class DatasetConfig(Config):
    gcd_root: Location | None = None
    """An unpacked GarmentCodeData tree: a directory or an s3:// URL."""


class DrapingConfig(Config):
    """Settings for draping patterns on their samples' bodies."""

    bodies: LocalPath | None = None
    """Directory of the body meshes that samples name, such as mean_all.obj, with their part labels."""
    garmentcode_root: LocalPath | None = None
    """A GarmentCode checkout. Bodies are also looked for in its assets/bodies, and --sim-config below it."""
    default_body: str = "mean_all"
    """The body for a pattern whose sample is unknown or names none."""
    sim_config: LocalPath | None = None
    """A sim-props YAML file for every sample. Default: that of each sample's batch, if there is one."""
    quality: Quality = "full"
    """With coarse, only a mesh of about 2 cm is draped, about twice as fast."""
    workers: WorkerCount | None = None
    """Number of worker processes. Default: one per core, or two with a GPU."""

    @model_validator(mode="before")
    @classmethod
    def _resolve_sim_config(cls, value: Any) -> Any:
        """Resolve a `sim_config` that is absent here against the checkout, then against its assets/Sim_props."""
        if isinstance(value, dict) and (name := value.get("sim_config")) and (root := value.get("garmentcode_root")):
            checkout = Path(str(root).strip()).expanduser()
            for directory in (Path(), checkout, checkout / "assets/Sim_props"):
                if (path := directory / str(name).strip()).is_file():
                    return value | {"sim_config": path}
        return value

    @property
    def body_directories(self) -> list[Path]:
        """The directories that are searched for bodies, in order."""
        return [*filter(None, [self.bodies, self.garmentcode_root and self.garmentcode_root / "assets/bodies"])]


class RewardConfig(DrapingConfig, DatasetConfig):
    """Settings shared by the scoring flow and the reward server."""

    reward: Literal["original", "dense"] = "original"
    """The formula of `reward`. For new training use dense, which every result also has as `dense_reward`."""
    metric: Metric = "surface"
    """Measure from each vertex to the other mesh's triangles, or to its vertices."""
    chamfer_max: Annotated[float, Field(gt=0, le=1_000)] = 0.05
    """The chamfer distance, in metres, at which a passing drape's reward has fallen to 0.3."""
    sim_timeout: Annotated[float, Field(gt=0, le=86_400)] = 120
    """Seconds that a worker may spend on one garment. Time in the queue does not count."""


class _DatasetFlowConfig(FlowConfig):
    example: bool = False
    """Use a small data set generated from the bundled patterns instead of your own files."""

    def _require_unless_example(self, **inputs: object) -> None:
        flags = [format_flag(name) for name, value in inputs.items() if bool(value) == self.example]
        if flags and self.example:
            raise ValueError(f"--example brings its own data, so it cannot go with {flags[0]}")
        if flags:
            raise ValueError(f"{flags[0]} is required" + "".join(f", and so is {flag}" for flag in flags[1:]))


class IndexConfig(DatasetConfig, _DatasetFlowConfig):
    """Index a GarmentCodeData tree: each sample's mesh, body and material, and what is duplicated or unreadable."""

    @classmethod
    def list_required_inputs(cls, values: Mapping[str, Any]) -> list[tuple[str, ...]]:
        return [("gcd_root", "example")]

    @model_validator(mode="after")
    def _validate_inputs(self) -> Self:
        self._require_unless_example(gcd_root=self.gcd_root)
        return self


class ScoreConfig(RewardConfig, _DatasetFlowConfig):
    """Drape sewing patterns, and reward each by its distance from its sample's ground truth."""

    specs: LocalPath | None = None
    """A tree of <id>_specification.json files, or a JSON Lines file of {"spec_json": ..., "sample_id": ...}."""
    ids: LocalPath | None = None
    """The samples to evaluate: one id per line, a JSON array, or a split file. A missing prediction is a failure."""
    split: str = "test"
    """The part of a split file to evaluate."""
    body_set: BodySet | None = None
    """The body directory of bare ids, and the only one taken from --ids. Default: default_body."""
    save_meshes: bool = False
    """Write meshes/<id>.glb for each measured drape: the body, the ground truth, and the drape coloured by error."""
    out: OutputPath = "garment-scores"  # type: ignore[assignment]
    """Output directory for results.jsonl, results.csv, summary.csv and report.html."""
    device: DeviceName = "auto"
    """auto, cpu, cuda or cuda:N."""

    @classmethod
    def list_required_inputs(cls, values: Mapping[str, Any]) -> list[tuple[str, ...]]:
        return [("specs", "example"), ("gcd_root", "example"), ("bodies", "garmentcode_root", "example")]

    @model_validator(mode="after")
    def _validate_inputs(self) -> Self:
        self._require_unless_example(specs=self.specs, gcd_root=self.gcd_root, bodies=self.body_directories)
        return self


class GenerateConfig(DrapingConfig, _DatasetFlowConfig):
    """Drape sewing patterns into a GarmentCodeData tree, which is valid ground truth for `garment score`."""

    specs: LocalPath | None = None
    """A tree of <id>_specification.json files, each with an optional <id>_body_measurements.yaml, or JSON Lines."""
    out: Annotated[Location, UNKEYED] = "garment-data"
    """The tree's root: a directory or an s3:// URL."""
    batch: Annotated[str, Field(pattern=r"^\w[\w.-]{0,100}$"), UNKEYED] = "garments_0"
    """The batch's directory in the tree. A batch has one material."""
    body_set: BodySet | None = None
    """The body directory of patterns that are not below one named random_body. Default: default_body."""
    device: DeviceName = "auto"
    """auto, cpu, cuda or cuda:N."""

    @classmethod
    def list_required_inputs(cls, values: Mapping[str, Any]) -> list[tuple[str, ...]]:
        return [("specs", "example"), ("bodies", "garmentcode_root", "example")]

    @model_validator(mode="after")
    def _validate_inputs(self) -> Self:
        self._require_unless_example(specs=self.specs, bodies=self.body_directories)
        return self


class ServeConfig(RewardConfig, StoreConfig):
    """Serve rewards over HTTP to a trainer: /health, /simulate, /simulate_batch and /result/<job_id>."""

    host: str = "127.0.0.1"
    """Address to listen on. Beyond loopback, set SIMYARD_REWARD_TOKEN or pass --no-auth."""
    port: Annotated[int, Field(ge=0, le=65535)] = 59876
    """With 0, any free port is taken, and logged."""
    auth: bool = True
    """With --no-auth, anyone who can reach the address can use the server."""
    gpus: Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1)] | None = None
    """GPUs to drape on, numbered as nvidia-smi does. Default: $SIM_GPUS, else the last GPU, else the CPU."""
    device: Literal["auto", "cpu"] = "auto"
    """With cpu, no GPU is used."""
    work_dir: LocalPath | None = None
    """Directory for accepted batches and results. Default: reward-server, in a local store or in ~/.simyard."""
    keep_work_dir: bool = False
    """Write each drape's meshes and renders under --work-dir. They are never removed."""
    persistent_workers: bool = True
    """With --no-persistent-workers, each drape gets a fresh process."""
    max_body_mb: Annotated[float, Field(gt=0, le=4096)] = 256
    """Maximum request size, in MB. Queued requests may total 8 times this."""
    read_timeout_s: Annotated[float, Field(gt=0, le=86_400)] = 30
    """Seconds in which an upload must deliver its next megabyte, or end."""
    max_batch: Annotated[int, Field(ge=1)] = 4096
    """Maximum number of items in a batch."""
    max_queue: Annotated[int, Field(ge=1)] = 32_768
    """Maximum number of queued items."""
    result_ttl_s: Annotated[float, Field(gt=0)] = 86_400
    """Seconds for which a finished batch's results can be read."""
    cache_gb: NonNegative = 10
    """Maximum size, in GB, that the server adds to the store. Beyond it, its oldest drapes are evicted."""

    @model_validator(mode="after")
    def _validate_inputs(self) -> Self:
        if not self.gcd_root or not self.body_directories:
            raise ValueError("--gcd-root is required, and so is --bodies or --garmentcode-root")
        if self.gpus and len(set(self.gpus)) < len(self.gpus):
            raise ValueError(f"--gpus names a GPU twice: {self.gpus}")
        if self.gpus and self.device == "cpu":
            raise ValueError("--gpus cannot go with --device cpu")
        return self


FLOWS: dict[str, type[FlowConfig]] = {"index": IndexConfig, "score": ScoreConfig, "generate": GenerateConfig}
