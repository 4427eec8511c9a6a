"""What a command shows: help, suggestions, results, the step table and progress."""

import os
import pty
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from prefect import get_client

from simyard.cli import app
from simyard.cli.examples import EXAMPLES
from simyard.cli.output import format_result
from simyard.cli.settings import parse_arguments
from tests.test_released_interface import RELEASED

PROGRESS_SCRIPT = """
import logging.config, time
from simyard.cli.output import redirect_to_stderr
from simyard.runtime import progress

progress._FIRST_INTERVAL_S = 0.1
with redirect_to_stderr():
    logging.config.dictConfig({"version": 1, "disable_existing_loggers": False})  # As importing Prefect does.
    bar = progress.Progress("[/red] :smile: frames", 2)
    bar.advance()
    logging.getLogger("simyard.test").info("[bold]kept[/]")
    time.sleep(0.4)
    bar.advance(0)
    time.sleep(1)
"""


@pytest.mark.parametrize("command", sorted({*RELEASED["flags"], *EXAMPLES}))
def test_help_ends_with_a_valid_example(command, capsys):
    with pytest.raises(SystemExit):
        app.main([*command.split(), "--help"])
    help_text = capsys.readouterr().out
    assert "\ncommon options:\n" in help_text
    _, *arguments = shlex.split(help_text.partition("\nexample:\n")[2])
    assert arguments[: len(command.split())] == command.split()
    parse_arguments(app.create_parser(arguments[0]), arguments)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [("recher ou", "'reacher'"), ("store verfy", "'verify'"), ("reacher ou --rho 1 --n_trian=4", "--n-train")],
)
def test_mistyped_name_gets_a_suggestion(cli, arguments, expected):
    assert f"did you mean {expected}?" in cli.get_input_error(*arguments.split())


def test_result_leads_with_its_path_and_has_units():
    result = {"artifact": "k", "vertex_cm": 1.23456, "r2_hz": 0.5, "timing_s": {"sim": 2.0}, "ids": [1], "path": "/p"}
    expected = "path: /p\nvertex_cm: 1.235 cm\nr2_hz: 0.5\ntiming_s:\n  sim: 2 s\nartifact: k"
    assert format_result(result) == expected


def test_step_table_counts_computed_and_cached_steps_and_links_to_the_run(cli, prefect_server):
    for expected_column in (1, 2):
        completed = cli("reacher", "eval", "--preset", "smoke", "--spot-check-frames", 0)
        header, *rows, link = completed.stderr.rpartition("\n\n")[2].strip().splitlines()
        assert header.split() == ["step", "computed", "cached"]
        assert {row.split()[3 - expected_column] for row in rows} == {"0"}
        assert sum(int(row.split()[expected_column]) for row in rows) == len(list(Path("store/artifacts").glob("*/*")))
        with get_client(sync_client=True) as client:
            assert client.read_flow_run(link.partition("/runs/flow-run/")[2]).state.is_completed()


def test_progress_is_plain_lines_in_a_log():
    log = subprocess.run([sys.executable, "-c", PROGRESS_SCRIPT], capture_output=True, text=True, check=True).stderr
    assert "[/red] :smile: frames: 1/2" in log
    assert "\x1b" not in log


def test_progress_is_a_bar_on_a_terminal_and_labels_stay_text():
    controller, terminal = pty.openpty()
    environment, output = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"}, b""
    with subprocess.Popen([sys.executable, "-c", PROGRESS_SCRIPT], stderr=terminal, env=environment):
        os.close(terminal)
        with suppress(OSError):  # Linux reports the end of a terminal as EIO.
            while chunk := os.read(controller, 4096):
                output += chunk
    os.close(controller)
    assert all(text in output.decode() for text in ("[/red] :smile: frames ", "━", "1/2", "[bold]kept[/]"))
    assert "frames: 1/2" not in output.decode()
