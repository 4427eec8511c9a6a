"""Opting out of the usage reports that simyard's dependencies send by default."""

import os

_OPT_OUT_VARIABLES = {
    "DO_NOT_TRACK": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "WANDB_ERROR_REPORTING": "false",
}


def disable_telemetry() -> None:
    """Set the opt-out variables for this process and its children, unless the user has set them."""
    for name, value in _OPT_OUT_VARIABLES.items():
        os.environ.setdefault(name, value)
