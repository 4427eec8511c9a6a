"""The comparison of drivers as text, for the terminal and the report."""

from collections.abc import Mapping
from typing import Any

from simyard.driving.splits import format_selection, intersect_selections

USER_DRIVER = "custom"
LEARNED_DRIVERS = ("policy", "bc")
DRIVER_NAMES = {
    "policy": "Policy",
    "unmasked": "Policy without its mask",
    USER_DRIVER: "Custom driver",
    "expert": "Expert",
    "idm": "IDM",
    "bc": "Behaviour cloning",
    "rule-6": "Rule, up to 6 m/s",
    "rule-8": "Rule, up to 8 m/s",
    "random": "Random allowed option",
}
_COLUMNS = {
    "success_pct": ("success %", 1),
    "timeout_pct": ("timeout %", 1),
    "at_fault_pct": ("at fault %", 1),
    "distance_m": ("distance m", 1),
    "rmse_m": ("RMSE m", 1),
    "ade_m": ("ADE m", 1),
    "fde_m": ("FDE m", 1),
    "delta_v_mps": ("|ΔV| m/s", 2),
    "acceleration_jsd": ("JSD", 2),
}


def build_comparison_tables(result: Mapping[str, Any]) -> dict[str, list[dict[str, str]]]:
    """Return the formatted rows of each table, by caption.

    Args:
        result: `drivers` has the metrics by driver, and so has each value of `locations`.
    """
    locations = result["locations"]
    if len(locations) == 1:
        return {f"Drivers at {next(iter(locations))}": _build_driver_rows(result["drivers"])}
    subject = next(iter(result["drivers"]))
    location_rows = [
        {"location": name, "episodes": str(part["drivers"][subject]["episodes"])}
        | _format_metrics(part["drivers"][subject])
        for name, part in locations.items()
    ]
    return {
        f"{DRIVER_NAMES[subject]} by location": location_rows,
        "Drivers at all locations": _build_driver_rows(result["drivers"]),
        **{f"Drivers at {name}": _build_driver_rows(part["drivers"]) for name, part in locations.items()},
    }


def _build_driver_rows(drivers: Mapping[str, Mapping[str, Any]]) -> list[dict[str, str]]:
    return [{"driver": DRIVER_NAMES[driver]} | _format_metrics(metrics) for driver, metrics in drivers.items()]


def _format_metrics(metrics: Mapping[str, Any]) -> dict[str, str]:
    return {
        title: "n/a" if metrics[name] is None else f"{metrics[name]:.{digits}f}"
        for name, (title, digits) in _COLUMNS.items()
    }


def list_overlap_warnings(settings: Mapping[str, Any]) -> list[str]:
    """Return a warning for each learned driver that was, or may have been, trained on a test recording."""
    warnings = []
    for driver in (driver for driver in LEARNED_DRIVERS if driver in settings):
        name = DRIVER_NAMES[driver]
        if "recordings" not in settings[driver]:
            warnings.append(f"{name}: its file does not say what it was trained on, so its scores may not be held out")
        elif overlap := intersect_selections(settings["recordings"], settings[driver]["recordings"]):
            warnings.append(f"{name} was trained on test {format_selection(overlap)}, so its scores are not held out")
    return warnings
