"""The reports of a dataset, a trained encoder and a sweep."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simyard.reacher.config import RESERVED_LOG_NAMES, RenderConfig, TrainingSettings
from simyard.reacher.datasets.episodes import JOINTS
from simyard.reacher.datasets.latents import Poses
from simyard.reacher.frames import Frames
from simyard.reacher.training.metrics import Matrix
from simyard.reacher.training.sweep import METRIC_NAMES
from simyard.runtime.plots import plot
from simyard.runtime.reports import Note, Report, Table

R2_CEILING = 0.949
"""A frame shows an angle only modulo 2 pi, so for Gaussian angles no encoder is expected to score more."""

_METRICS_NOTE = (
    "r2_hz is the R² of a linear probe from the embedding to the joint angles: about 0.95 is the maximum, and 0 or "
    "less is no better than their mean. r2_shoulder and r2_wrist are that of each joint, r2_zh is the reverse probe, "
    "and r2_sincos predicts the angles' sines and cosines. orth_error is the residual of the best rotation between "
    "the whitened embedding and angles; 0 is best."
)
_SPOT_CHECK_NOTE = (
    "psnr_db is the peak signal-to-noise ratio, arm_mae the mean absolute error on the arm, and pixels_off_per_frame "
    "the number of pixels that differ by more than 8 of the 255 levels."
)
_DIAGNOSTICS_NOTE = (
    "rho is the correlation between the angles of a pair. shapiro_p is the p-value of the Shapiro-Wilk test: near 0, "
    "the angles are not Gaussian."
)
_SWEEP_NOTE = (
    "OU pairs are Gaussian angles with the correlation rho, and trajectory pairs lie delta steps apart in an episode. "
    "lambda is the weight of the regularizer in the loss. The dashed lines are the maximum of r2_hz."
)
_SHEET_COLUMNS = 8
_SHEET_FRAMES = 16
_SCATTER_POINTS = 2000
_SCATTER_STYLE: dict[str, Any] = {"s": 4, "alpha": 0.4, "linewidths": 0}


def _subsample(rows: Matrix) -> Matrix:
    return rows[:: -(-len(rows) // _SCATTER_POINTS)]


def build_dataset_report(
    name: str,
    row_count: int,
    meta: dict[str, Any],
    render_config: RenderConfig,
    poses: Sequence[Poses],
    frames: Sequence[Frames],
    notes: Sequence[str],
    spot_check: dict[str, Any] | None,
) -> Report:
    """Describe a dataset, given the first `poses` and `frames` of each view."""
    report = Report(title=f"Reacher dataset {name}", blocks=[Note(text=note) for note in notes])
    summary = {"pairs" if len(poses) == 2 else "frames": row_count, "seed": meta["seed"]}
    summary |= {key: getattr(render_config, key) for key in ("renderer", "floor", "size_px")}
    summary |= {key: ", ".join(f"{value:.4f}" for value in meta[key]) for key in ("img_mean", "img_std")}
    report.add(Table.of("Dataset", [summary]))
    if spot_check:
        values = {key: value for key, value in spot_check.items() if key != "gl"}
        report.add(Table.of(f"Against MuJoCo on {spot_check['gl']}, in 8-bit levels", [values]))
        report.add(Note(text=_SPOT_CHECK_NOTE))
    elif render_config.renderer == "fast":
        report.add(Note(text="Not compared with MuJoCo: that needs GL, and spot_check_frames above 0."))
    _add_contact_sheet(report, poses, frames)
    with plot(report, "Joint angles against a Gaussian of the same mean and spread", height_in=2.6) as figure:
        for axes, joint, angles in zip(figure.subplots(1, 2), JOINTS, poses[0].T.astype(float), strict=True):
            density, edges = np.histogram(angles, int(np.clip(len(angles) ** 0.5, 1, 80)), density=True)
            axes.stairs(density, edges, fill=True, alpha=0.6)
            if std := angles.std():
                grid = np.linspace(-3.5, 3.5, 200)
                axes.plot(angles.mean() + std * grid, np.exp(-(grid**2) / 2) / (std * np.sqrt(2 * np.pi)), "C1")
            axes.set(xlabel=f"{joint} [rad]", ylabel="density")
    if len(poses) == 2:
        with plot(report, "The second angle of each pair against the first", height_in=2.8) as figure:
            first, second = (_subsample(view).T for view in poses)
            for axes, joint, before, after in zip(figure.subplots(1, 2), JOINTS, first, second, strict=True):
                axes.scatter(before, after, **_SCATTER_STYLE)
                axes.set(xlabel=f"{joint}, first [rad]", ylabel="second [rad]")
    report.add_settings(render_config.model_dump(mode="json"))
    return report


def _add_contact_sheet(report: Report, poses: Sequence[Poses], frames: Sequence[Frames]) -> None:
    rows = np.unique(np.linspace(0, len(frames[0]) - 1, _SHEET_FRAMES // len(frames)).astype(int))
    caption = "Frames, with shoulder and wrist angles" + "; each column is a pair" * (len(frames) == 2)
    with plot(report, caption, height_in=2.7) as figure:
        cells = figure.subplots(2, _SHEET_COLUMNS, subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
        for view_cells, view, angles in zip(cells.reshape(len(frames), -1), frames, poses, strict=True):
            for axes, image, (shoulder, wrist) in zip(view_cells, view[rows], angles[rows], strict=False):
                axes.imshow(image.transpose(1, 2, 0))
                axes.set_title(f"{shoulder:.2f}, {wrist:.2f}", fontsize=8)


def add_diagnostics(report: Report, meta: dict[str, Any], curve: dict[str, list[Any]]) -> None:
    """Add the statistics and the correlation curve of a trajectory dataset's episodes."""
    names = ("rho", "skew", "kurtosis", "shapiro_p")
    records = [{"joint": joint} | {name: meta[f"{name}_{joint}"] for name in names} for joint in JOINTS]
    report.add(
        Table.of(f"Every pair of the episodes at delta {meta['delta']} (a Gaussian has skew and kurtosis 0)", records),
        Note(text=_DIAGNOSTICS_NOTE),
    )
    with plot(report, "Correlation against delta; the dashed line is this dataset", height_in=2.6) as figure:
        axes = figure.subplots()
        for joint in JOINTS:
            axes.plot(curve["delta"], np.array(curve[joint], float), "o-", label=joint)
        axes.axvline(meta["delta"], color="grey", linestyle="--")
        _format_delta_axis(axes)
        axes.set(ylabel="correlation")
        axes.legend(frameon=False)


def _format_delta_axis(axes: Any) -> None:
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="delta [steps]")


def build_training_report(result: dict[str, Any], z_eval: Poses, h_eval: Matrix, z_predicted: Matrix) -> Report:
    """Show an encoder's scores, learning curves and embeddings of the eval set."""
    report, history = Report(title=f"Reacher encoder {result['run_name']}"), result["log"]
    _add_scores(report, result, len(z_eval))
    with plot(report, "Learning curves", height_in=2.8) as figure:
        score, losses = figure.subplots(1, 2)
        epochs = np.add(history["epoch"], 1)
        score.plot(epochs, history["r2_hz"], ".-", label="r2_hz, in sample")
        score.axhline(R2_CEILING, color="grey", linestyle="--", label="ceiling")
        terms = {name: values for name, values in history.items() if name not in RESERVED_LOG_NAMES}
        for name, values in terms.items():
            losses.plot(epochs, values, ".-", label=name)
        losses.set_yscale("log" if np.min(list(terms.values())) > 0 else "linear")
        for axes, label in ((score, "R²"), (losses, "loss")):
            axes.set(xlabel="epoch", ylabel=label)
            axes.locator_params(axis="x", integer=True)
            axes.legend(frameon=False)
    _add_embedding_plot(report, z_eval, h_eval, z_predicted)
    report.add_settings({name: result[name] for name in TrainingSettings.model_fields})
    return report


def build_evaluation_report(
    scores: dict[str, Any], notes: Sequence[str], z_eval: Poses, h_eval: Matrix, z_predicted: Matrix
) -> Report:
    """Show a checkpoint's scores and embeddings of the eval set."""
    report = Report(title="Reacher evaluation", blocks=[Note(text=note) for note in notes])
    _add_scores(report, scores, len(z_eval))
    _add_embedding_plot(report, z_eval, h_eval, z_predicted)
    return report


def _add_scores(report: Report, scores: dict[str, Any], frame_count: int) -> None:
    values = scores | dict(zip(METRIC_NAMES[1:3], scores["r2_hz_per_dim"], strict=True))
    report.add(Table.of(f"On {frame_count:,} eval frames", [{name: values[name] for name in METRIC_NAMES}]))
    report.add(Note(text=_METRICS_NOTE))


def _project_to_plane(h: Matrix) -> tuple[Matrix, list[str]]:
    """Return two coordinates of each embedding, with their names: its own if it has two, else principal components."""
    if h.shape[1] == 2:
        return h, ["h[0]", "h[1]"]
    centred = np.pad(h - h.mean(axis=0), ((0, 0), (0, 1)))
    return centred @ np.linalg.svd(centred, full_matrices=False)[2][:2].T, ["component 1", "component 2"]


def _add_embedding_plot(report: Report, z_eval: Poses, h_eval: Matrix, z_predicted: Matrix) -> None:
    z_eval, z_predicted = _subsample(z_eval), _subsample(z_predicted)
    size = np.clip(4000 / len(z_eval), 5, 20)
    h_eval, axis_names = _project_to_plane(_subsample(h_eval))
    with plot(
        report, "The embedding coloured by each angle, and the angle read linearly from it", height_in=6
    ) as figure:
        for index, (joint, (embedding_axes, prediction_axes)) in enumerate(
            zip(JOINTS, figure.subplots(2, 2).T, strict=True)
        ):
            dots = embedding_axes.scatter(*h_eval.T, c=z_eval[:, index], cmap="turbo", s=size, linewidths=0)
            figure.colorbar(dots, ax=embedding_axes, label=f"{joint} [rad]")
            embedding_axes.set(xlabel=axis_names[0], ylabel=axis_names[1])
            prediction_axes.axline((0, 0), slope=1, color="grey", linestyle="--")
            prediction_axes.scatter(z_eval[:, index], z_predicted[:, index], s=size, alpha=0.6, linewidths=0)
            prediction_axes.set(xlabel=f"true {joint} [rad]", ylabel="from the embedding [rad]")


def build_sweep_report(best: Sequence[dict[str, Any]], rows_by_lambda: Sequence[dict[str, Any]]) -> Report:
    """Show the scores at each dataset's best lambda, and `r2_hz` at every lambda."""
    records = [
        {"dataset": row["dataset"], "lambda": row["lamb"]}
        | {name: f"{row[name]:.3f} ±{row[f'{name}_std']:.3f}" for name in METRIC_NAMES}
        for row in best
    ]
    caption = "On the eval set, mean and spread over seeds, at the lambda that is best on separate validation frames"
    report = Report(title="Reacher sweep", blocks=[Table.of(caption, records), Note(text=_METRICS_NOTE)])
    report.add(Note(text=_SWEEP_NOTE))
    for kind, setting, title in (("ou", "rho", "OU pairs"), ("traj", "delta", "Trajectory pairs")):
        chosen, candidates = (
            sorted((row for row in rows if row["type"] == kind), key=lambda row: row[setting])
            for rows in (best, rows_by_lambda)
        )
        if not chosen:
            continue
        with plot(report, f"{title}: at the chosen lambda (left), and r2_hz at each lambda (right)") as figure:
            left, right = figure.subplots(1, 2, sharey=True)
            for name in METRIC_NAMES[:4]:
                _plot_error_bars(left, chosen, setting, name, label=name)
            for lamb in sorted({row["lamb"] for row in candidates}):
                _plot_error_bars(
                    right, [row for row in candidates if row["lamb"] == lamb], setting, "r2_hz", label=f"{lamb:g}"
                )
            left.set(ylabel="R²")
            for axes, legend_title in ((left, None), (right, "lambda")):
                axes.axhline(R2_CEILING, color="grey", linestyle="--")
                axes.set(xlabel=setting)
                axes.legend(frameon=False, title=legend_title)
                if setting == "delta":
                    _format_delta_axis(axes)
    return report


def _plot_error_bars(axes: Any, rows: Sequence[dict[str, Any]], setting: str, name: str, *, label: str) -> None:
    x, mean, std = ([row[column] for row in rows] for column in (setting, name, f"{name}_std"))
    axes.errorbar(x, mean, std, marker="o", markersize=4, capsize=2, label=label)
