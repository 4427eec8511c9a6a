"""Driving commands that call the library directly, and the text of the flows' results."""

from simyard.cli.commands import Command, Result
from simyard.cli.output import format_result, format_table
from simyard.driving.config import SYNTHETIC_LOCATION, SynthesizeConfig
from simyard.errors import InputError, translate_write_errors


def _synthesize_recordings(config: SynthesizeConfig) -> Result:
    from simyard.driving.scenes.synthetic import write_roundabout

    with translate_write_errors(config.out):
        if config.out.is_dir() and any(config.out.iterdir()):
            raise InputError(f"{config.out} is not empty; choose a new directory")
        write_roundabout(config.out, config.recordings, config.synthetic_s)
    return {"path": str(config.out), "location": SYNTHETIC_LOCATION}


def _format_evaluation(result: Result) -> str:
    from simyard.driving.tables import build_comparison_tables

    tables = [f"{caption}:\n{format_table(rows)}" for caption, rows in build_comparison_tables(result).items()]
    summary = format_result(
        {name: result[name] for name in ("path", "report", "episodes", "entry_delay_s", "artifact", "steps")}
    )
    warnings = "\n".join(f"warning: {warning}" for warning in result["warnings"])
    return "\n\n".join(filter(None, [summary, *tables, warnings]))


COMMANDS = {"synthesize": Command(SynthesizeConfig, _synthesize_recordings)}
FORMATTERS = {"train": _format_evaluation, "evaluate": _format_evaluation}
