"""Training an encoder on pairs of frames, and scoring it."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from simyard.errors import SimyardError
from simyard.reacher.config import TrainingSettings, get_code_name
from simyard.reacher.datasets.datasetfiles import Dataset
from simyard.reacher.models import Model
from simyard.reacher.models.checkpointfiles import ModelDescription
from simyard.reacher.models.embedding import create_embedder
from simyard.reacher.models.encoder import Normalization, initialize_encoder
from simyard.reacher.models.model import embed_rows
from simyard.reacher.training import metrics
from simyard.reacher.training.cuda import CapturedFunction, use_private_stream
from simyard.reacher.training.evaluation import Evaluation, evaluate_model
from simyard.reacher.training.objective import create_objective
from simyard.runtime.entry_points import EntryPoint
from simyard.runtime.ml.checkpoints import Checkpoints
from simyard.runtime.ml.determinism import deterministic_algorithms, seed_initialization, use_deterministic_settings
from simyard.runtime.ml.metrics import log_metrics
from simyard.runtime.progress import Progress

MONITOR_FRAME_COUNT = 2_000
_DIRECTION_BLOCK_SIZE = 1 << 20
"""The approximate number of random values that are copied to the device at once."""


class Trainer:
    """An encoder with its optimizer and training pairs. On CUDA, use it inside `use_private_stream` and close it.

    The user's code is never captured in a CUDA graph, which would silently freeze its Python state and control flow.
    """

    def __init__(self, pairs: Dataset, settings: TrainingSettings, device: str) -> None:
        self.device, self._settings = torch.device(device), settings
        encoder = initialize_encoder(
            settings.encoder,
            latent_dims=settings.latent_dims,
            size_px=pairs.size_px,
            channels=settings.channels,
            seed=settings.seed,
        ).to(device)
        user_encoder = get_code_name(settings.encoder) if isinstance(settings.encoder, EntryPoint) else None
        description = ModelDescription(settings.latent_dims, user_encoder, pairs.render_config)
        self.model = Model(encoder.train(), Normalization(pairs.mean, pairs.std), description)
        is_captured = self.device.type == "cuda" and not settings.has_user_code
        self._learning_rate = torch.tensor(settings.lr, device=device)  # A graph reads its current value.
        self.optimizer = torch.optim.AdamW(
            encoder.parameters(), self._learning_rate, weight_decay=settings.weight_decay, fused=True
        )
        bfloat16 = settings.precision == "bfloat16"
        self._embed = create_embedder(encoder, pairs.views, self.model.normalization, bfloat16=bfloat16)
        self._objective = create_objective(settings.loss, settings.lamb)
        self._captured_update = CapturedFunction(self._update) if is_captured else None
        self.term_names: list[str] = []

    def set_learning_rate(self, rate: float) -> None:
        self.optimizer.param_groups[0]["lr"] = self._learning_rate.fill_(rate)

    def step(self, rows: Tensor, directions: Tensor) -> Tensor:
        """Apply one update, and return the loss terms of `term_names` without synchronizing the device."""
        return (self._captured_update or self._update)(rows, directions)

    def close(self) -> None:
        if self._captured_update:
            self._captured_update.close()
            self._captured_update = None

    def _update(self, rows: Tensor, directions: Tensor) -> Tensor:
        terms = self._objective(self._embed(rows), directions)
        self.optimizer.zero_grad()
        terms["total"].backward()
        nn.utils.clip_grad_norm_(self.model.encoder.parameters(), 1.0, foreach=True)
        # Fused AdamW only checks this flag: it raises if it is unset in a capture, and warns if it is set outside one.
        is_capturing = self.device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        self.optimizer.param_groups[0]["capturable"] = is_capturing
        self.optimizer.step()
        self.term_names = list(terms)
        return torch.stack([term.detach() for term in terms.values()])


def draw_batches(
    settings: TrainingSettings, pair_count: int, epoch: int, device: torch.device
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the rows and SIGReg's directions of each step of an epoch, on `device`.

    The draws depend only on the seed and the epoch, so a checkpoint needs no generator's state.
    """
    generator, shape = np.random.default_rng([settings.seed, epoch]), (settings.latent_dims, settings.directions)
    order = generator.permutation(pair_count)[: pair_count - pair_count % settings.batch_size]
    batches = torch.from_numpy(order).to(device).view(-1, settings.batch_size)
    for block in batches.split(1 + _DIRECTION_BLOCK_SIZE // math.prod(shape)):
        directions = generator.standard_normal((len(block), *shape)).astype(np.float32)
        yield from zip(block, torch.from_numpy(directions).to(device), strict=True)


@contextmanager
def _seed_user_code(settings: TrainingSettings, step_index: int, device: torch.device) -> Iterator[None]:
    """Make the user's random draws, such as dropout, depend only on the seed and the step."""
    with ExitStack() as stack:
        if settings.has_user_code:
            seed = int(np.random.SeedSequence([settings.seed, step_index]).generate_state(1)[0])
            stack.enter_context(seed_initialization(seed))
            if device.type == "cuda":
                stack.enter_context(torch.random.fork_rng([device]))
                stack.enter_context(deterministic_algorithms.hold())
                torch.cuda.manual_seed(seed)
        yield


@dataclass(frozen=True)
class TrainingResult:
    model: Model
    log: dict[str, list[float]]
    """One entry for each epoch."""
    evaluation: Evaluation


@use_deterministic_settings()
def train_encoder(
    pairs: Dataset,
    eval_set: Dataset,
    settings: TrainingSettings,
    *,
    device: str = "cpu",
    checkpoints: Checkpoints | None = None,
) -> TrainingResult:
    """Train an encoder, resuming from a checkpoint, and score it. The eval set does not affect training.

    Several threads may call this with the same GPU.

    Raises:
        SimyardError: If the embeddings become non-finite.
    """
    with use_private_stream(torch.device(device)), closing(Trainer(pairs, settings, device)) as trainer:
        history = _run_epochs(trainer, pairs, eval_set, settings, checkpoints or Checkpoints())
        with _seed_user_code(settings, 0, trainer.device):
            evaluation = evaluate_model(trainer.model, pairs, eval_set)
        trainer.close()
        trainer.model.encoder.cpu()
        return TrainingResult(trainer.model, history, evaluation)


def _run_epochs(
    trainer: Trainer, pairs: Dataset, eval_set: Dataset, settings: TrainingSettings, checkpoints: Checkpoints
) -> dict[str, list[float]]:
    """Train from the checkpoint to the last epoch, and return the log."""
    encoder, device = trainer.model.encoder, trainer.device
    steps_per_epoch = len(pairs.poses) // settings.batch_size
    monitor_set = eval_set.select_first(MONITOR_FRAME_COUNT)
    embed_monitor_set = create_embedder(encoder.eval(), monitor_set.views, trainer.model.normalization)

    step_count, loss_sums = 0, torch.zeros((), device=device)
    history: dict[str, list[float]] = {"epoch": []}
    if saved := checkpoints.restore(encoder=encoder, optimizer=trainer.optimizer):
        step_count, loss_sums, history = saved["done"], saved["sums"].to(device), saved["history"]
        trainer.term_names = saved["term_names"]

    def get_state() -> dict[str, Any]:
        return {"done": step_count, "sums": loss_sums, "history": history, "term_names": trainer.term_names}

    def log_epoch(epoch: int) -> None:
        log_metrics(epoch, {name: column[epoch] for name, column in history.items() if name != "epoch"})

    for epoch in range(len(history["epoch"])):
        log_epoch(epoch)
    progress, note = Progress(f"training on {pairs.name}", settings.epochs * steps_per_epoch, done=step_count), ""
    for epoch in range(len(history["epoch"]), settings.epochs):
        trainer.set_learning_rate(settings.lr * (1 + math.cos(math.pi * epoch / settings.epochs)) / 2)
        encoder.train()
        batches = draw_batches(settings, len(pairs.poses), epoch, device)
        for rows, directions in islice(batches, step_count - epoch * steps_per_epoch, None):
            with _seed_user_code(settings, step_count, device):
                loss_sums = loss_sums + trainer.step(rows, directions)
            step_count += 1
            checkpoints.save_if_due(get_state)
            progress.advance(note=note)

        with _seed_user_code(settings, step_count, device):
            h, z = embed_rows(encoder, embed_monitor_set, len(monitor_set.poses)), monitor_set.poses
        losses = dict(zip(trainer.term_names, (loss_sums / steps_per_epoch).tolist(), strict=True))
        if not (np.isfinite(h).all() and np.isfinite(list(losses.values())).all()):
            raise SimyardError(f"training on {pairs.name} diverged in epoch {epoch}; try a lower --lr")
        r2_hz = metrics.compute_r_squared(metrics.fit_probe(h, z), h, z, pooled=True).item()
        for name, value in {"epoch": epoch, **losses, "z_std": float(h.std(axis=0).mean()), "r2_hz": r2_hz}.items():
            history.setdefault(name, []).append(value)
        log_epoch(epoch)
        loss_sums, note = torch.zeros((), device=device), f"r2_hz {r2_hz:.3f}"
    return history
