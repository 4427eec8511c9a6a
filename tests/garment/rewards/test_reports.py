from simyard.garment.rewards.reports import add_failures
from simyard.runtime.reports import Report


def test_failures_are_listed_by_id_up_to_a_limit_with_rare_causes_first():
    causes = [*["not_json"] * 150, None, "timeout"]
    results = [
        {"sample_id": f"id{index}", "cause": cause, "tier": "sim_fail", "reason": f"reason {index}"}
        for index, cause in enumerate(causes)
    ]
    report = Report(title="title")
    add_failures(report, [f"line {index}" for index in range(len(results))], results)
    counts, failures = report.blocks
    assert counts.rows == [["not_json", "sim_fail", "150"], ["timeout", "sim_fail", "1"]]
    assert failures.rows[:2] == [
        ["line 151", "id151", "timeout", "reason 151"],
        ["line 0", "id0", "not_json", "reason 0"],
    ]
    assert len(failures.rows) == 100
    assert "of 151; all are in results.jsonl" in failures.caption
