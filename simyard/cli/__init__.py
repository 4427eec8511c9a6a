"""The command line. Flags come from the settings models, and a flow is imported only to run it."""

from simyard.cli.app import main, run_pipeline

__all__ = ["main", "run_pipeline"]
