import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch

from simyard.errors import InputError, SimyardError
from simyard.reacher.config import TrainingSettings
from simyard.reacher.datasets.latents import sample_gaussian_poses, sample_ou_pairs
from simyard.reacher.frames import Frames
from simyard.reacher.models import Model
from simyard.reacher.models.embedding import create_embedder
from simyard.reacher.models.encoder import Normalization, build_encoder
from simyard.reacher.training import metrics, sweep
from simyard.reacher.training.cuda import use_private_stream
from simyard.reacher.training.objective import compute_alignment_loss, compute_sigreg_loss
from simyard.reacher.training.trainer import Trainer, draw_batches, train_encoder
from simyard.runtime.ml.checkpoints import Checkpoints
from simyard.runtime.ml.determinism import seed_initialization
from tests.reacher.plain import PlainTrainer
from tests.reacher.support import render_dataset

TINY = TrainingSettings(epochs=2, batch_size=32, channels=2, directions=4)
REQUIRES_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=REQUIRES_GPU)]


@pytest.fixture(scope="module")
def datasets():
    return render_dataset(*sample_ou_pairs(0.9, 140, 0)), render_dataset(sample_gaussian_poses(50, 1))


def test_loss_and_its_gradient_match_the_original(reference):
    golden = np.load(reference / "reacher/training_golden.npz")
    views, lamb = torch.tensor(golden["h"], requires_grad=True), float(golden["lam"])
    align, gaussian = compute_alignment_loss(views), compute_sigreg_loss(views, torch.tensor(golden["directions"]))
    loss = lamb * gaussian + (1 - lamb) * align
    loss.backward()
    expected = [float(golden[name]) for name in ("align", "sigreg", "loss")]
    assert [align.item(), gaussian.item(), loss.item()] == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(views.grad, golden["loss_grad"], atol=1e-5 * np.abs(golden["loss_grad"]).max())


def test_metrics_match_the_original(reference):
    golden = np.load(reference / "reacher/training_golden.npz")
    scores = metrics.compute_scores(*(golden[name] for name in ("z_fit", "h_fit", "z_eval", "h_eval")))
    for wave in ("sin", "cos"):
        scores[f"r2_{wave}_per_dim"] = [scores["r2_sincos_per"][f"{wave}_{joint}"] for joint in ("shoulder", "wrist")]
    for name in scores.keys() - {"r2_sincos_per"}:
        np.testing.assert_allclose(scores[name], golden[name], rtol=1e-5, atol=1e-6, err_msg=name)


def test_linear_embedding_scores_one_and_collapsed_embedding_zero():
    z = sample_gaussian_poses(2000, 0)
    h = z @ np.array([[0.0, 2], [2, 0]]) + 5
    linear, collapsed = (metrics.compute_scores(z[:1000], rows[:1000], z[1000:], rows[1000:]) for rows in (h, 0 * h))
    assert [linear[name] for name in ("r2_hz", "r2_zh", "orth_error")] == pytest.approx([1, 1, 0], abs=1e-6)
    assert [collapsed[name] for name in ("r2_hz", "r2_zh", "orth_error")] == pytest.approx([0, 0, 1], abs=0.02)


def test_sigreg_is_minimal_for_a_standard_normal():
    generator = torch.Generator().manual_seed(0)
    views, directions = torch.randn(2, 500, 2, generator=generator), torch.randn(2, 64, generator=generator)
    others = [views * 0.5, views * 2, views + 1, views.sign()]
    assert all(compute_sigreg_loss(other, directions) > 10 * compute_sigreg_loss(views, directions) for other in others)


def test_encoder_has_the_papers_size():
    assert sum(parameter.numel() for parameter in build_encoder().parameters()) == 757_922


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("size_px", "share"), [(64, 0.02), (37, 0.05), (16, 0.05), (32, 0.9)])
def test_outputs_gradients_and_statistics_are_those_of_the_plain_modules(size_px, share, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    generator = np.random.default_rng(size_px)
    noise = generator.integers(0, 256, (13, 3, size_px, size_px), np.uint8)
    images = np.where(generator.random((2, 12, 1, size_px, size_px)) < share, noise[1:], noise[0])
    images[0, 3] = noise[0]
    normalization = Normalization(np.float32([0.2, 0.3, 0.4]), np.float32([0.1, 0.2, 0.3]))
    with seed_initialization(0):
        plain, weights = build_encoder(12, latent_dims=3).double(), torch.randn(2, 12, 3)
    encoder = copy.deepcopy(plain).float().to(device, memory_format=torch.channels_last)
    views, rows = [Frames.from_images(view, noise[0]) for view in images], torch.arange(12, device=device)
    inputs = torch.tensor(
        (images / 255 - normalization.mean[:, None, None]) / (normalization.std[:, None, None] + 1e-6)
    )

    def assert_close(actual, expected):
        torch.testing.assert_close(actual.cpu(), expected, rtol=1e-3, atol=1e-3, check_dtype=False)

    actual = create_embedder(encoder, views, normalization)(rows).cpu()
    expected = torch.stack([plain(view) for view in inputs])
    assert_close(actual, expected)
    for outputs in (actual, expected):
        (outputs * weights).sum().backward()
    for actual, expected in zip(encoder.parameters(), plain.parameters(), strict=True):
        assert_close(torch.zeros_like(actual) if actual.grad is None else actual.grad, expected.grad)
    for actual, expected in zip(encoder.buffers(), plain.buffers(), strict=True):
        torch.testing.assert_close(actual.cpu(), expected, rtol=1e-5, atol=1e-6, check_dtype=False)
    assert_close(create_embedder(encoder.eval(), views, normalization)(rows)[1], plain.eval()(inputs[1]))


def test_sparse_steps_give_the_activations_few_shapes():
    """oneDNN compiles and caches a kernel for each shape."""
    pairs, shapes = render_dataset(*sample_ou_pairs(0.9, 32 * 30, 0)), set()
    trainer = Trainer(pairs, TINY, "cpu")
    trainer.model.encoder.get_blocks()[0][2].register_forward_pre_hook(lambda _, inputs: shapes.add(inputs[0].shape))
    for batch in draw_batches(TINY, len(pairs.poses), 0, trainer.device):
        trainer.step(*batch)
    assert 0 < len(shapes) <= 10


@REQUIRES_GPU
@pytest.mark.parametrize("loss", ["sigreg", "vicreg", "infonce"])
def test_runs_that_share_a_gpu_equal_runs_alone(datasets, loss):
    def train(seed):
        settings = TrainingSettings(epochs=5 + seed, batch_size=32, precision="bfloat16", loss=loss, seed=seed)
        return train_encoder(*datasets, settings, device="cuda").log

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(train, range(7))) == list(map(train, range(7)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("stop_after", [2, 4, 7])
def test_interrupted_run_resumes_to_the_same_model(datasets, stop_after, device):
    saved = []

    def save_then_die(state):
        saved.append(state)
        if len(saved) == stop_after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_encoder(*datasets, TINY, device=device, checkpoints=Checkpoints(write=save_then_die, interval_s=0))
    resumed = train_encoder(
        *datasets, TINY, device=device, checkpoints=Checkpoints(lambda: saved[-1], saved.append, interval_s=0)
    )
    undisturbed = train_encoder(*datasets, TINY, device=device)
    assert len(saved) == 8  # No step was done twice.
    assert (resumed.log, resumed.evaluation.scores) == (undisturbed.log, undisturbed.evaluation.scores)


def test_saved_model_embeds_as_the_trained_one_did(datasets, tmp_path):
    trained = train_encoder(*datasets, TINY.model_copy(update={"precision": "bfloat16"}))
    trained.model.save(tmp_path / "checkpoint.pt")
    keys = list(torch.load("checkpoint.pt", weights_only=True))
    assert keys[:4] == ["encoder_state_dict", "train_mean", "train_std", "d_latent"]
    np.testing.assert_allclose(
        Model.load("checkpoint.pt").embed(datasets[1].views[0][:]), trained.evaluation.embeddings, atol=1e-5
    )


def test_divergence_raises(datasets):
    with pytest.raises(SimyardError, match="diverged"):
        train_encoder(*datasets, TINY.model_copy(update={"lr": 1e20}))


@pytest.mark.parametrize("device", DEVICES)
def test_updates_are_those_of_a_plain_pytorch_loop(datasets, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    settings = TrainingSettings(channels=4, lamb=0.5, weight_decay=0.5, batch_size=64, directions=8)
    plain = PlainTrainer(datasets[0], settings)
    with use_private_stream(torch.device(device)), closing(Trainer(datasets[0], settings, device)) as actual:
        for epoch in range(4):
            for trainer in (actual, plain):
                trainer.set_learning_rate(3e-3 / (1 + epoch))
            for rows, directions in draw_batches(settings, 140, epoch, actual.device):
                expected = plain.step(rows.cpu(), directions.cpu())
                torch.testing.assert_close(actual.step(rows, directions).cpu(), expected, rtol=2e-3, atol=0)


def test_learning_rate_falls_along_a_cosine_by_epoch(datasets):
    states = []
    train_encoder(
        *datasets, TINY.model_copy(update={"epochs": 3}), checkpoints=Checkpoints(write=states.append, interval_s=0)
    )
    rates = [Checkpoints(lambda state=state: state).restore()["optimizer"]["param_groups"][0]["lr"] for state in states]
    assert rates == pytest.approx(np.repeat([3e-3, 2.25e-3, 0.75e-3], 4))


def test_short_training_beats_an_untrained_encoder():
    datasets = render_dataset(*sample_ou_pairs(0.7, 6400, 0)), render_dataset(sample_gaussian_poses(500, 1))
    settings = TrainingSettings(epochs=3, batch_size=128, channels=4, directions=16, lr=0.02, lamb=0.02)
    untrained = train_encoder(*datasets, settings.model_copy(update={"epochs": 1, "lr": 1e-12, "batch_size": 3200}))
    trained = train_encoder(*datasets, settings)
    assert trained.evaluation.scores["r2_hz"] > untrained.evaluation.scores["r2_hz"] + 0.15


def test_lambda_is_chosen_on_validation_even_where_the_eval_set_disagrees():
    def run(lamb, on_validation, on_eval):
        scores = dict.fromkeys(sweep.METRIC_NAMES, on_eval) | {
            "r2_hz_per_dim": [0, 0],
            "validation_r2_hz": on_validation,
        }
        return {"dataset": "rho=0.90", "type": "ou", "rho": 0.9, "lamb": lamb} | scores

    [row] = sweep.select_best_lambdas(
        sweep.aggregate_over_seeds([run(0.1, 0.5, 0.9), run(0.2, 0.4, 0.1), run(0.2, 0.8, 0.3)])
    )
    assert (row["lamb"], row["r2_hz"], row["r2_hz_std"]) == pytest.approx((0.2, 0.2, 0.1))


def test_original_checkpoint_with_numpy_statistics_loads_and_other_pickles_do_not():
    encoder, images = build_encoder(2, latent_dims=3).eval(), np.full((1, 3, 64, 64), 51, np.uint8)
    saved = {"encoder_state_dict": encoder.state_dict(), "d_latent": 3}
    saved |= {"train_mean": np.full(3, 0.1, np.float32), "train_std": np.full(3, 0.05, np.float32)}
    torch.save(saved, "original.pt")
    expected = encoder(torch.full((1, 3, 64, 64), 2.0)).detach()
    np.testing.assert_allclose(Model.load("original.pt").embed(images), expected, atol=1e-5)
    torch.save(saved | {"settings": TINY}, "pickled.pt")
    with pytest.raises(InputError, match=r"pickled\.pt is damaged, or is not"):
        Model.load("pickled.pt")
