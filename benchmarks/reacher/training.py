"""simyard's trainer beside plain PyTorch loops. It needs no Prefect."""

import math
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice, product

import torch

from simyard.reacher.config import TrainingSettings
from simyard.reacher.datasets.latents import sample_gaussian_poses, sample_ou_pairs
from simyard.reacher.models import Model
from simyard.reacher.models.encoder import Normalization
from simyard.reacher.training.cuda import use_private_stream
from simyard.reacher.training.evaluation import evaluate_model
from simyard.reacher.training.trainer import Trainer, draw_batches, train_encoder
from tests.reacher.plain import PlainTrainer
from tests.reacher.support import render_dataset

CPU = torch.device("cpu")


def compare_cpu_steps(step_count=8):
    """Print the median time of the default step in each loop, with the loops interleaved."""
    pairs, settings = render_dataset(*sample_ou_pairs(0.9, 256 * step_count, 0)), TrainingSettings()
    trainers = {
        "plain loop": PlainTrainer(pairs, settings),
        "plain loop, channels-last": PlainTrainer(pairs, settings, channels_last=True),
        "plain loop, channels-last and bfloat16": PlainTrainer(pairs, settings, channels_last=True, bfloat16=True),
        "simyard": Trainer(pairs, settings, "cpu"),
    }
    samples = {name: [] for name in trainers}
    for batch in draw_batches(settings, len(pairs.poses), 0, CPU):
        for name, trainer in trainers.items():
            started = time.perf_counter(), time.process_time()
            trainer.step(*batch)
            samples[name].append((time.perf_counter() - started[0], time.process_time() - started[1]))
    medians = {name: list(map(statistics.median, zip(*times[2:], strict=True))) for name, times in samples.items()}
    for name, (wall_s, cpu_s) in medians.items():
        ratios = f"{wall_s / medians['simyard'][0]:.1f}x and {cpu_s / medians['simyard'][1]:.1f}x simyard's"
        print(f"step on {torch.get_num_threads()} threads, {name}: {wall_s:.3f} s, {cpu_s:.3f} CPU s; {ratios}")


def check_agreement(device, step_count=5):
    """Print the losses of the first steps on `device` beside the CPU's. Exit if they differ by more than rounding."""
    pairs = render_dataset(*sample_ou_pairs(0.9, 256 * step_count, 0))

    def compute_losses(name, precision):
        settings = TrainingSettings(precision=precision, lr=1e-4)  # A higher rate amplifies rounding errors.
        with use_private_stream(torch.device(name)), closing(Trainer(pairs, settings, name)) as trainer:
            batches = islice(draw_batches(settings, len(pairs.poses), 0, trainer.device), step_count)
            return torch.tensor([trainer.step(*batch)[-1].item() for batch in batches])

    expected = compute_losses("cpu", "float32")
    for precision, tolerance in (("float32", 0.01), ("bfloat16", 0.05)):
        error = (compute_losses(device, precision) / expected - 1).abs().max().item()
        print(f"reacher, {precision}: the first {step_count} losses are within {error:.1e} of the CPU's")
        if not error < tolerance:
            raise SystemExit(f"{device} disagrees with the CPU: the tolerance is {tolerance}")


def time_plain_run(pairs, eval_set, settings, device):
    """Return the time [s] of the plain loop's steps alone, with cuDNN's fastest algorithms, and its `r2_hz`."""
    options = {"channels_last": True, "bfloat16": True}
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True):
        first_batch = next(draw_batches(settings, settings.batch_size, 0, torch.device(device)))
        PlainTrainer(pairs.select_first(settings.batch_size), settings, device, **options).step(*first_batch).tolist()
        trainer = PlainTrainer(pairs, settings, device, **options)
        started_s = time.perf_counter()
        for epoch in range(settings.epochs):
            trainer.set_learning_rate(settings.lr * (1 + math.cos(math.pi * epoch / settings.epochs)) / 2)
            for batch in draw_batches(settings, len(pairs.poses), epoch, trainer.device):
                losses = trainer.step(*batch)
            losses.tolist()
    run_s, model = time.perf_counter() - started_s, Model(trainer.encoder, Normalization(pairs.mean, pairs.std), None)
    return run_s, [evaluate_model(model, pairs, eval_set).scores["r2_hz"]]


def time_simyard_runs(pairs, eval_set, settings, device, run_count):
    """Return the time [s] for each of `run_count` concurrent runs, with upload and scoring, and their `r2_hz`."""
    train_encoder(pairs.select_first(1024), eval_set.select_first(300), settings, device=device)  # Compiles kernels.
    runs = [settings.model_copy(update={"seed": seed}) for seed in range(run_count)]
    started_s = time.perf_counter()
    with ThreadPoolExecutor(run_count) as executor:
        results = list(executor.map(partial(train_encoder, pairs, eval_set, device=device), runs))
    return (time.perf_counter() - started_s) / run_count, [result.evaluation.scores["r2_hz"] for result in results]


def compare_runs(device, epochs=8, pair_count=100_000):
    """Print the time and `r2_hz` of whole runs of the paper's model, in a plain bfloat16 loop and in simyard."""
    datasets = render_dataset(*sample_ou_pairs(0.9, pair_count, 0)), render_dataset(sample_gaussian_poses(10_000, 1))
    settings = TrainingSettings(epochs=epochs, lamb=5e-3)

    def print_result(name, run_s, scores):
        rate = (
            f"{run_s:.2f} s a run, {1e3 * run_s / (epochs * (pair_count // 256)):.2f} ms a step, {plain_s / run_s:.1f}x"
        )
        print(f"reacher, {epochs} epochs, {name}: {rate}, r2_hz", *(f"{score:.3f}" for score in scores), flush=True)

    plain_s, plain_scores = time_plain_run(*datasets, settings, device)
    print_result("plain bfloat16 loop", plain_s, plain_scores)
    for precision, run_count in product(("bfloat16", "float32"), (1, 4)):
        run_settings = settings.model_copy(update={"precision": precision})
        print_result(
            f"{precision}, {run_count} at once", *time_simyard_runs(*datasets, run_settings, device, run_count)
        )
