"""The responses of the server's routes, for its OpenAPI page. The request is `items.ItemModel`."""

from typing import Literal

from pydantic import BaseModel

from simyard.garment.rewards.results import Tier


class _Response(BaseModel, extra="forbid", use_attribute_docstrings=True):
    pass


class ErrorResponse(_Response):
    error: str


class HealthResponse(_Response):
    status: Literal["ok"] = "ok"
    gpus: list[int | str]
    workers: int
    samples: int
    active_jobs: int
    queued: int
    """Items that are accepted and unfinished."""
    drapes: int
    """Since the start, as are `tiers` and `causes`."""
    tiers: dict[Tier, int]
    causes: dict[str, int]


class ResultResponse(_Response):
    sample_id: str
    sim_ok: bool
    chamfer: float | None
    """In metres."""
    reward: float
    dense_reward: float
    dense_parts: dict[Literal["shape_cm", "area_ratio", "strain"], float] | None = None
    """Present only if a drape was measured against its ground truth, as is `f_score`."""
    f_score: float | None = None
    pattern_metrics: dict[str, float] | None = None
    """Present only if the ground truth also has a specification."""
    tier: Tier
    cause: str | None
    reason: str | None
    truth: str | None
    body: str | None
    material: Literal["sim-config", "batch", "sample", "default"] | None
    truth_error: str | None = None
    """Present only if the sample's ground truth cannot be used."""
    repairs: list[str] | None = None
    """Present only if the pattern was repaired before draping."""
    error: str | None = None
    """Present only in the tier `error`, which has no `work_dir` or `timing_s`."""
    work_dir: str | None = None
    timing_s: dict[Literal["total", "sim", "gt_lookup", "chamfer"], float] | None = None


class JobResponse(_Response):
    job_id: str


class JobStatusResponse(_Response):
    status: Literal["pending", "done"]
    results: list[ResultResponse] | None = None
    """In input order. Present only when the job is done, as is `elapsed_s`."""
    elapsed_s: float | None = None
