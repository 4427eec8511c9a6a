from collections import defaultdict

import pytest

from simyard.driving.reports import build_comparison_report
from simyard.driving.tables import list_overlap_warnings


@pytest.mark.parametrize(
    ("policy", "bc", "warned"),
    [
        ({"Here": [0, 1]}, {"Here": [0]}, ["Policy"]),
        ({"Here": [0]}, {"Elsewhere": [0], "Here": [1]}, ["Behaviour"]),
        ({"Elsewhere": [1]}, {"Here": [0]}, []),
    ],
)
def test_only_drivers_trained_on_a_test_recording_get_a_warning(policy, bc, warned):
    settings = {"recordings": {"Here": [1]}, "policy": {"recordings": policy}, "bc": {"recordings": bc}}
    assert [warning.split()[0] for warning in list_overlap_warnings(settings)] == warned


def test_report_states_confidence_interval_and_unknown_training_data():
    row = defaultdict(float, success_pct=100.0, episodes=20)
    settings = {"recordings": {"Here": [1]}, "traffic": "replay", "policy": {}}
    result = row | {"drivers": {"policy": row}, "locations": {"Here": {}}}
    summary, warning, *_ = build_comparison_report(settings, result, list_overlap_warnings(settings)).blocks
    assert f"{100 * 20 / (20 + 1.96**2):.1f} to 100.0%" in summary.text
    assert "may not be held out" in warning.text
