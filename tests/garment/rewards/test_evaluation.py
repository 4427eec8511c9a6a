"""Pattern metrics, id files, intervals and run comparisons."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from simyard.errors import InputError
from simyard.garment.pattern import parse_pattern
from simyard.garment.rewards.evaluation.pattern_metrics import compute_pattern_metrics
from simyard.garment.rewards.evaluation.selection import read_ids
from simyard.garment.rewards.evaluation.summary import extract_metrics, list_estimates
from tests.garment.rewards.support import TOP, write_lines
from tests.garment.support import SQUARE, make_panel, make_specification, make_stitch, shuffle_and_rename

PERFECT = {"panel_l2_cm": 0, "rotation_error_deg": 0, "translation_error_cm": 0}
PERFECT |= dict.fromkeys(
    ("panel_count_accuracy", "edge_count_accuracy", "stitch_precision", "stitch_recall", "stitch_f1"), 1
)


def test_pattern_metrics_ignore_names_and_order():
    assert compute_pattern_metrics(parse_pattern(shuffle_and_rename(TOP)), parse_pattern(TOP)) == pytest.approx(PERFECT)


def test_pattern_metrics_match_a_worked_example():
    back = make_panel(translation=[0, 0, -20])
    truth = make_specification(
        {"a": make_panel(), "b": back}, [make_stitch("a", 1, "b", 3), make_stitch("a", 3, "b", 1)]
    )
    # The front is 2 cm wider, starts at its second corner, and is turned about the x axis at its lower edge.
    front = make_panel([[11, 0], [11, 10], [-1, 10], [-1, 0]], rotation=[60, 0, 0])
    extra = make_panel([*SQUARE[:3]], translation=[90, 0, 0])
    predicted = make_specification({"x": back, "y": front, "z": extra}, [make_stitch("y", 0, "x", 3)])
    expected = {"panel_count_accuracy": 0, "panel_l2_cm": 0.5, "rotation_error_deg": 30, "translation_error_cm": 2.5}
    expected |= {"stitch_recall": 0.5, "stitch_f1": 2 / 3}
    assert compute_pattern_metrics(parse_pattern(predicted), parse_pattern(truth)) == pytest.approx(PERFECT | expected)


SPLIT = json.dumps({"training": ["b/default_body/x"], "test": ["b/default_body/y", "b/random_body/y"]})


@pytest.mark.parametrize(
    ("content", "body_set", "expected"),
    [
        ("\ufeffx\r\n\r\n random_body/y/ \r\n", None, ["x", "random_body/y"]),
        ('["x", "default_body/y"]', "random_body", ["random_body/x"]),
        (SPLIT, None, ["b/default_body/y"]),
        (SPLIT, "random_body", ["b/random_body/y"]),
        ('{"training": []}', None, "no split 'test'; it has training"),
        ("[1]", None, "valid string"),
        ('["x"', None, "not valid JSON"),
        ("\n", None, "lists no sample"),
    ],
)
def test_ids_are_read_from_lists_and_split_files(content, body_set, expected):
    (path := Path("ids")).write_text(content)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_ids(path, "test", body_set)
    else:
        assert read_ids(path, "test", body_set) == expected


def make_result(index, chamfer_m, tier="sim_ok"):
    """Return a result in the format of release 0.3.0."""
    reward = 1 - 14 * chamfer_m if chamfer_m else 0.2
    return {
        "sim_ok": tier == "sim_ok",
        "tier": tier,
        "cause": None,
        "truth": f"s{index}",
        "chamfer": chamfer_m,
        "reward": reward,
    }


def test_intervals_match_scipy():
    chamfers_m = np.random.default_rng(0).uniform(0.005, 0.03, 40)
    run = [
        *map(make_result, range(40), chamfers_m),
        *[make_result(40, None, "sim_fail")] * 10,
        make_result(0, None, "error"),
    ]
    bounds = {each["metric"]: (each["low"], each["high"]) for each in list_estimates(extract_metrics(run))}
    assert bounds["success_rate"] == pytest.approx(tuple(stats.binomtest(40, 50).proportion_ci()), abs=1e-6)
    assert bounds["mean_chamfer_cm"] == pytest.approx(
        tuple(stats.ttest_1samp(100 * chamfers_m, 0).confidence_interval()), abs=1e-6
    )
    assert bounds["median_chamfer_cm"] == pytest.approx(
        tuple(stats.quantile_test(100 * chamfers_m).confidence_interval()), abs=1e-6
    )


def test_intervals_are_clipped_to_possible_values():
    bounds = {
        each["metric"]: (each["low"], each["high"])
        for each in list_estimates(extract_metrics([make_result(0, 0.001), make_result(1, 0.04)]))
    }
    assert (bounds["mean_reward"], bounds["mean_chamfer_cm"][0]) == ((0, 1), 0)


def test_comparison_pairs_samples(cli):
    first_m = np.random.default_rng(0).uniform(0.005, 0.03, 12)
    second_m = first_m - np.arange(12) / 1e4
    for name, run in (
        ("a", [*map(make_result, range(12), first_m)]),
        ("b", [*map(make_result, range(12), second_m)][:0:-1]),
    ):
        Path(name).mkdir()
        write_lines(f"{name}/results.jsonl", run)
    result = cli.run_json("garment", "compare", "a", "b")
    (chamfer,) = (row for row in result["metrics"] if row["metric"] == "chamfer_cm")
    expected = stats.ttest_rel(100 * second_m[1:], 100 * first_m[1:]).confidence_interval()
    assert (chamfer["low"], chamfer["high"]) == pytest.approx(tuple(expected), abs=1e-6)
    assert (result["samples"], result["only_a"], result["changed"][0]["sample"]) == (11, 1, "s11")
    assert "Largest changes of reward" in cli("garment", "compare", "a", "b").stdout
    write_lines("b/results.jsonl", [make_result(99, 0.01), {"reward": 1}])
    assert "results.jsonl, line 2" in cli.get_input_error("garment", "compare", "a", "b")
    assert "give its directory" in cli.get_input_error("garment", "compare", "a/results.csv", "b")


def test_comparison_pairs_trees_with_other_batch_names_by_unambiguous_id(cli):
    for name, samples in (("a", ["g0/body/x", "g0/body/y", "g1/body/y"]), ("b", ["g5/body/x", "g5/body/y"])):
        write_lines(f"{name}.jsonl", [make_result(0, 0.01) | {"truth": sample} for sample in samples])
    result = cli.run_json("garment", "compare", "a.jsonl", "b.jsonl")
    assert (result["samples"], result["only_a"], result["only_b"]) == (1, 2, 1)
