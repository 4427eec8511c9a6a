"""The tasks that design a network."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simyard.store import Artifact, Workspace
from simyard.tasks import step
from simyard.transit import outputs
from simyard.transit.config import Search, ServiceConfig
from simyard.transit.sources import DesignInputs

if TYPE_CHECKING:
    from simyard.transit.design import DesignResult


@step(keep=True, label="design network for alpha {alpha:g}")
def design_network(
    work: Workspace, inputs: DesignInputs, alpha: float, search: Search, policy: Path | None, hardware: str | None
) -> None:
    """Search for a feasible network at one alpha. `hardware` only separates the keys of timed searches."""
    from simyard.transit.design import design

    result = design(inputs.city, inputs.limits, alpha, search, policy=policy, **_get_options(work, inputs, search))
    _write_record(work, inputs, search, result, {"alpha": alpha})


@step(keep=True, label="design network for fleet {fleet}")
def design_network_with_fleet(
    work: Workspace, inputs: DesignInputs, fleet: int, service: ServiceConfig, search: Search, hardware: str | None
) -> None:
    """Search for routes and frequencies for one fleet. `hardware` only separates the keys of timed searches."""
    from simyard.transit.design import design_with_fleet

    options = _get_options(work, inputs, search)
    result = design_with_fleet(inputs.city, inputs.limits, fleet, search, service=service, **options)
    _write_record(work, inputs, search, result, {"fleet": fleet})


@step()
def report_design(
    work: Workspace,
    inputs: DesignInputs,
    alpha: float,
    fleet: int | None,
    service: ServiceConfig,
    networks: list[Artifact],
) -> dict[str, Any]:
    """Score the networks, and write the one for `fleet` or `alpha`, the Pareto front and the report."""
    from simyard.transit.reports import build_design_report
    from simyard.transit.results import collect_results

    results = collect_results(
        inputs, [network[outputs.DESIGN_FILE].load() for network in networks], alpha, fleet, service
    )
    outputs.write_design_files(work.folder, results)
    build_design_report(results, service).save(work.folder)
    return results.to_json()


def _get_options(work: Workspace, inputs: DesignInputs, search: Search) -> dict[str, Any]:
    return {
        "rules": inputs.rules,
        "initial_routes": inputs.initial.routes if inputs.initial else (),
        "checkpoints": work.checkpoints if search.needs_checkpoints else None,
    }


def _write_record(
    work: Workspace, inputs: DesignInputs, search: Search, result: DesignResult, setting: dict[str, float]
) -> None:
    statistics = {name: getattr(result, name) for name in ("evaluations", "seconds", "history")}
    record = setting | {
        "free_routes": result.routes[len(inputs.rules.fixed_routes) :],
        "frequencies": result.frequencies,
        "search": {"method": search.method} | statistics,
    }
    (work.folder / outputs.DESIGN_FILE).write_text(json.dumps(record, default=asdict))
