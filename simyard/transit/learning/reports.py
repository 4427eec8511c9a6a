"""The training and tuning reports."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator

from simyard.runtime.plots import plot
from simyard.runtime.reports import Note, Report, Table
from simyard.transit.city import City
from simyard.transit.maps import CityMap
from simyard.transit.reports import METRIC_DEFINITIONS

if TYPE_CHECKING:
    from simyard.transit.learning.training.tuning import Trial

Records = Sequence[Mapping[str, Any]]

_VALIDATION_TITLES = {
    "cost": "Cost",
    "trip_minutes": "Mean trip time (min)",
    "route_minutes": "Total route time (min)",
    "d_un": "3+ transfers or no path (%)",
    "disconnected_pairs": "Disconnected pairs",
}
_BATCH_PANELS = {
    "Cost": ("cost",),
    "Stops per route": ("stops_per_route",),
    "Return": ("return", "baseline"),
    "Advantage": ("advantage", "advantage_std", "baseline_std"),
    "Objective": ("objective", "objective_route", "objective_stop"),
    "Entropy of a route (nats)": ("route_entropy",),
}
_BATCH_DEFINITIONS = (
    "Below, the return is the reward of a sampled network, and the advantage is the return minus its baseline. The "
    "objective is REINFORCE's surrogate for the choices of routes and of when to stop. The cost, not it, should fall."
)
_CURVE_POINTS = 150
_STATE_COLORS = {"complete": "C0", "pruned": "0.7", "fail": "C3"}


def build_training_report(result: Mapping[str, Any], evaluations: Mapping[str, Records], sample_count: int) -> Report:
    """Start the training report. `evaluations` has the `trained` and `untrained` rows of `evaluate_best_sample`."""
    untrained_cost = result["costs"][0]
    summary = (
        f"The best policy is that of epoch {result['best_epoch']}, with a validation cost of "
        f"{result['best_cost']:.4f}. Untrained, it cost {untrained_cost:.4f}."
    )
    if result["best_cost"] >= untrained_cost:
        summary += " Training did not improve it: train for longer, or change lr."
    rows = [
        {
            "city": row["city"],
            "alpha": row["alpha"],
            "cost": _format_cost(row),
            "untrained": _format_cost(untrained_row),
            "C_p": row["C_p"],
            "C_o": row["C_o"],
            "d0 / d1 / d2 / d_un %": " / ".join(f"{share:.0f}" for share in row["shares"]),
            "disconnected pairs": row["disconnected_pairs"],
            "stops out of bounds": row["stops_out_of_bounds"],
            "seconds": f"{row['seconds']:.2f}",
        }
        for row, untrained_row in zip(evaluations["trained"], evaluations["untrained"], strict=True)
    ]
    table = Table.of(f"The best of {sample_count:,} sampled networks, with no search (* is infeasible)", rows)
    return Report(title="Transit policy", blocks=[Note(text=summary), table, Note(text=METRIC_DEFINITIONS)])


def _format_cost(row: Mapping[str, Any]) -> str:
    return f"{row['cost']:.3f}" + "*" * (not row["feasible"])


def add_networks(report: Report, city: City, evaluations: Mapping[str, Records]) -> None:
    """Add maps of the last test city: the untrained policy's network at alpha 0.5, and the trained one's at each."""
    panels = [("Untrained", evaluations["untrained"][-2]), *(("Trained", row) for row in evaluations["trained"][-3:])]
    with plot(report, f"The networks for {city.name}", height_in=3.2, width_in=11) as figure:
        for axes, (name, row) in zip(figure.subplots(1, len(panels)), panels, strict=True):
            CityMap(city).draw_network(axes, row["routes"])
            axes.set_title(f"{name}, alpha {row['alpha']:g}\nC_p {row['C_p']:.1f}, C_o {row['C_o']:,.0f}", fontsize=10)


def add_curves(report: Report, history: Mapping[str, Records]) -> None:
    validations, batches = history["validation"], history["train"]
    with plot(report, "Validation, against cities seen", height_in=2.2, width_in=11) as figure:
        for axes, (name, title) in zip(
            figure.subplots(1, len(_VALIDATION_TITLES)), _VALIDATION_TITLES.items(), strict=True
        ):
            axes.plot(*([row[key] for row in validations] for key in ("cities", name)), marker=".")
            _format_axes(axes, title)
    report.add(Note(text=_BATCH_DEFINITIONS))
    groups = np.array_split(np.arange(len(batches)), min(len(batches), _CURVE_POINTS))
    means = {
        name: [np.mean([batches[index][name] for index in group.tolist()]) for group in groups] for name in batches[0]
    }
    with plot(report, "Training batches, against cities seen", height_in=4.6, width_in=11) as figure:
        for axes, (title, names) in zip(figure.subplots(2, 3).flat, _BATCH_PANELS.items(), strict=True):
            for name, style in zip(names, ("-", "--", ":"), strict=False):  # Lines can coincide.
                axes.plot(means["cities"], means[name], "." * (len(groups) < 20) + style, label=name, linewidth=1)
            if len(names) > 1:
                axes.legend(fontsize=8)
            _format_axes(axes, title)


def _format_axes(axes: Axes, title: str) -> None:
    axes.set_title(title, fontsize=10)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def get_trial_rows(trials: Sequence["Trial"]) -> list[dict[str, Any]]:
    return [
        {"trial": number, "state": trial.state, "best_cost": trial.best_cost, "epochs": len(trial.costs) - 1}
        | trial.params
        for number, trial in enumerate(trials)
    ]


def build_tuning_report(trials: Sequence["Trial"], best_index: int) -> Report:
    from simyard.transit.learning.training.tuning import SEARCH_SPACE

    states, best_trial = [trial.state for trial in trials], trials[best_index]
    summary = (
        f"Trial {best_index} is the best of {len(trials)}, "
        f"with a validation cost of {best_trial.best_cost:.4f}. Untrained, it cost {best_trial.costs[0]:.4f}. "
        f"Pruned: {states.count('pruned')}. Diverged: {states.count('fail')}."
    )
    if best_trial.best_cost is not None and best_trial.best_cost >= best_trial.costs[0]:
        summary += " No trial improved on the untrained policy: use more cities or epochs, or baseline group."
    ranked = sorted(
        (row for row in get_trial_rows(trials) if row["best_cost"] is not None), key=lambda row: row["best_cost"]
    )
    report = Report(title="Transit policy search", blocks=[Note(text=summary), Table.of("Best trials", ranked[:10])])
    colors = [_STATE_COLORS[row["state"]] for row in ranked]
    costs = [row["best_cost"] for row in ranked]
    with plot(report, "Validation cost of each trial (grey: pruned, red: diverged)") as figure:
        by_epoch, by_trial = figure.subplots(1, 2)
        for trial in trials:
            by_epoch.plot(trial.costs, color=_STATE_COLORS[trial.state], linewidth=1)
        by_trial.scatter([row["trial"] for row in ranked], costs, c=colors, s=14)
        for axes, label in ((by_epoch, "epoch"), (by_trial, "trial")):
            axes.set_xlabel(label)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    names = list(trials[0].params)
    row_count, caption = math.ceil(len(names) / 3), "Best validation cost against each setting, over its search range"
    with plot(report, caption, height_in=2.2 * row_count) as figure:
        for index, name in enumerate(names):
            axes, distribution = figure.add_subplot(row_count, 3, index + 1), SEARCH_SPACE[name]
            axes.scatter([row[name] for row in ranked], costs, c=colors, s=14, clip_on=False)
            axes.set(xlabel=name, xscale="log" if distribution.log else "linear")
            axes.set_xlim(distribution.low, distribution.high)
            axes.xaxis.set_major_locator(LogLocator(numticks=4) if distribution.log else MaxNLocator(5, integer=True))
            axes.xaxis.set_minor_locator(NullLocator())
    return report
