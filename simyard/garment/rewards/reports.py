"""The reports of the index and of a scored batch."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from simyard.garment.body.model import Body
from simyard.garment.geometry.arrays import Surface
from simyard.garment.rewards.evaluation.scenes import DISTANCE_COLORS, color_by_distance, load_scene
from simyard.garment.rewards.ground_truth.index import GroundTruthIndex, PartitionIndex
from simyard.garment.rewards.outputs import Scores
from simyard.garment.rewards.results import RESULTS_FILE, Result, is_scored
from simyard.runtime.plots import plot
from simyard.runtime.reports import Note, Report, Table
from simyard.runtime.terminal import escape_surrogates
from simyard.store import Artifact

_MAX_ROW_COUNT = 100
_MAX_CELL_LENGTH = 200
_VIEW_SIZE_PX = (220, 330)
_TIER_DEFINITIONS = (
    "sim_ok is a drape that passes, and sim_fail a pattern that is invalid or whose drape fails. An error, such as a "
    "timeout, says nothing about the pattern. The chamfer is the mean distance from a drape to its ground truth plus "
    "that in the other direction."
)
_METRIC_DEFINITIONS = {
    "success_rate": "the share of drapes that pass",
    "f_score": "the harmonic mean of the shares of each surface that lie within 1 cm of the other",
    "panel_count_accuracy": "the share of patterns with the true number of panels",
    "edge_count_accuracy": "the share of true panels whose match has as many edges",
    "stitch_f1": "the harmonic mean of the stitches' precision and recall",
    "panel_l2_cm": "the mean distance between the corners of matched panels",
    "rotation_error_deg": "the angle between the rotations of matched panels",
}
_TIER_COLORS = {"sim_ok": "#3b7dbf", "sim_fail": "#e0913a"}


class _PicturedGarment(NamedTuple):
    location: str
    result: Result
    drape: Surface
    truth: Surface
    body: Body


def _create_table(caption: str, records: Sequence[Mapping[str, object]], full_source: str = "") -> Table:
    """Return a table of users' text, with its rows and cells truncated. `full_source` names where all rows are."""
    rows = [
        {
            name: escape_surrogates(value)[:_MAX_CELL_LENGTH] if isinstance(value, str) else value
            for name, value in record.items()
        }
        for record in records[:_MAX_ROW_COUNT]
    ]
    if len(records) > len(rows):
        caption += (
            f" (the first {len(rows)} of {len(records):,}" + f"; all are in {full_source}" * bool(full_source) + ")"
        )
    return Table.of(caption, rows)


def build_index_report(index: GroundTruthIndex, summary: Mapping[str, int]) -> Report:
    def describe_partition(partition: PartitionIndex) -> dict[str, object]:
        material = "unreadable" if partition.props_error else "per sample" if partition.sample_props else "default"
        if partition.sim_props:
            material = f"bending {partition.sim_props.material.garment_edge_ke:g}"
        return {
            "batch": partition.name,
            "samples": len(partition.directories),
            "unreadable": len(partition.errors),
            "bodies": len({body[0] for body in partition.bodies if body}),
            "material": material if partition.directories else "",
        }

    report = Report(title="Garment ground truth", blocks=[Table.of_facts("Index", summary)])
    no_problems = Note(text="Nothing is duplicated, unreadable or unopened.")
    report.add(_create_table("Problems", index.problems, "the flow's result") if index.problems else no_problems)
    report.add(_create_table("Batches", list(map(describe_partition, index.partitions))))
    return report


def build_score_report(
    scores: Scores, estimates: Sequence[Mapping[str, object]], drapes: Sequence[Artifact | None]
) -> Report:
    """Build the report of a run. `drapes` has the artifact of each of `scores.pictured_requests` that is stored."""
    results, counter = scores.results, scores.counter
    facts = {
        "patterns": len(results),
        **{f"tier {tier}": count for tier, count in counter.tiers.items()},
        "not scored (errors, or no ground truth)": counter.unscored_count,
        "draped with the default material": sum(result["material"] == "default" for result in results),
    }
    report = Report(title="Garment rewards", blocks=[Table.of_facts("Result", facts), Note(text=_TIER_DEFINITIONS)])
    if estimates:
        names = {estimate["metric"] for estimate in estimates}
        sentences = [f"{name} is {definition}." for name, definition in _METRIC_DEFINITIONS.items() if name in names]
        report.add(Table.of("Metrics, with 95% confidence intervals", estimates), Note(text=" ".join(sentences)))
    _add_histogram(report, results)
    add_failures(report, scores.locations, results)
    garments = {}
    for (index, request), drape in zip(scores.pictured_requests.items(), drapes, strict=True):
        if scene := load_scene(request, drape):
            garments[index] = _PicturedGarment(scores.locations[index], results[index], *scene)
    for caption, indices in scores.picture_groups:
        if group := [garments[index] for index in indices if index in garments]:
            _add_drapes(report, caption, group, 100 * scores.chamfer_max_m)
    report.add_settings(scores.settings)
    return report


def _add_histogram(report: Report, results: Sequence[Result]) -> None:
    rewards = [
        [result["reward"] for result in results if result["tier"] == tier and is_scored(result)]
        for tier in _TIER_COLORS
    ]
    with plot(report, "Rewards of the scored patterns", height_in=2.6) as figure:
        axes = figure.subplots()
        bins = np.arange(0.19, 1.02, 0.02).tolist()  # 0.2, 0.3 and 1 each lie in the middle of a bar.
        axes.hist(rewards, bins, stacked=True, rwidth=0.9, color=[*_TIER_COLORS.values()], label=[*_TIER_COLORS])
        axes.set(xlabel="reward", ylabel="patterns")
        axes.locator_params(axis="y", integer=True)
        figure.legend(frameon=False, loc="outside right upper")


def add_failures(report: Report, locations: Sequence[str], results: Sequence[Result]) -> None:
    """Add the count of each cause, and each pattern that has one. Rare causes come first, so that none is cut off."""
    failures = [
        {"pattern": location, "sample": result["sample_id"], "cause": result["cause"], "reason": result["reason"]}
        for location, result in zip(locations, results, strict=True)
        if result["cause"]
    ]
    if failures:
        counts = Counter((result["cause"], result["tier"]) for result in results if result["cause"])
        rows = [{"cause": cause, "tier": tier, "patterns": count} for (cause, tier), count in counts.most_common()]
        cause_counts = Counter(failure["cause"] for failure in failures)
        failures.sort(key=lambda failure: cause_counts[failure["cause"]])
        report.add(Table.of("Failures, and drapes with no ground truth, by cause", rows))
        report.add(_create_table("Each of them", failures, RESULTS_FILE))


def _add_drapes(report: Report, caption: str, garments: Sequence[_PicturedGarment], chamfer_max_cm: float) -> None:
    """Add pictures of both directions of the chamfer, since only the ground truth's shows what a drape lacks."""
    from simyard.garment.geometry.rendering import ViewSide, render_view

    def render_front_and_back(surface: Surface, other: Surface, body: Body) -> Any:
        rgb = color_by_distance(surface, other, chamfer_max_cm)
        return np.hstack(
            [np.asarray(render_view(surface, rgb, body.surface, side, _VIEW_SIZE_PX)) for side in get_args(ViewSide)]
        )

    columns = [
        [
            render_front_and_back(garment.drape, garment.truth, garment.body),
            render_front_and_back(garment.truth, garment.drape, garment.body),
        ]
        for garment in garments
    ]
    with plot(
        report,
        f"{caption}, each above its ground truth, from front and back",
        width_in=1 + 2.7 * len(garments),
        height_in=4.4,
    ) as figure:
        grid = figure.subplots(2, len(garments), squeeze=False)
        for number, (column, images, garment) in enumerate(zip(grid.T, columns, garments, strict=True), 1):
            column[0].set_title(f"{number}: reward {garment.result['reward']:.2f}")
            for axes, image in zip(column, images, strict=True):
                axes.imshow(image)
                axes.set_axis_off()
        label = "distance to the other's surface (cm)"
        figure.colorbar(
            ScalarMappable(Normalize(0, chamfer_max_cm), DISTANCE_COLORS),
            ax=grid,
            label=label,
            extend="max",
            shrink=0.8,
        )
    rows = [
        {
            "picture": number,
            "pattern": garment.location,
            "sample": garment.result["truth"],
            "body": garment.result["body"],
        }
        | (
            {"chamfer (cm)": 100 * garment.result["chamfer"]}
            if garment.result["sim_ok"]
            else {"reason": garment.result["reason"]}
        )
        | {"reward": garment.result["reward"], "dense reward": garment.result["dense_reward"]}
        for number, garment in enumerate(garments, 1)
    ]
    report.add(_create_table(caption, rows))
