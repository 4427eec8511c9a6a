import json
import logging
import random
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from simyard.catalog import NightlyConfig, list_all_flows
from simyard.cli.commands import Command, store
from simyard.config import Config, LocalPath
from simyard.errors import SimyardError


class MaterialConfig(Config):
    stiffness: float = 1.0
    damping: float = 2.0


class EchoConfig(Config):
    """Echo the settings."""

    n_items: int = 1
    rate: float = 0.5
    seeds: tuple[int, ...] = (0,)
    verbose: bool = False
    directory: LocalPath | None = None
    material: MaterialConfig = MaterialConfig()


@pytest.fixture(autouse=True)
def _register_echo_command(monkeypatch):
    presets = {"big": {"n_items": 100, "rate": 0.1, "material": {"damping": 9}}}
    command = Command(EchoConfig, lambda config: config.model_dump(mode="json"), presets=presets)
    monkeypatch.setitem(store.COMMANDS, "echo", command)


ECHO = ("store", "echo")


def test_flags_override_file_and_file_overrides_preset(cli):
    Path("s.yaml").write_text("rate: 0.2\nseeds: [5]\n")
    result = cli.run_json(
        *ECHO, "--preset", "big", "--config", "s.yaml", "--seeds", "1,2", 3, "--material.stiffness", -4
    )
    assert (result["n_items"], result["rate"], result["seeds"]) == (100, 0.2, [1, 2, 3])
    assert result["material"] == {"stiffness": -4, "damping": 9}


def test_flags_take_either_separator_and_paths_become_absolute(cli, tmp_path):
    assert cli.run_json(*ECHO, "--n_items=3")["n_items"] == cli.run_json(*ECHO, "--n-items", 3)["n_items"] == 3
    assert cli.run_json(*ECHO, "--directory=my_dir/")["directory"] == str(tmp_path / "my_dir")


@pytest.mark.parametrize(
    "content",
    [
        b"n_items: 10\nrate: 0.001\nverbose: true\n",
        b"\xef\xbb\xbfn_items: 10\r\n\r\n# mine\r\nrate: 1e-3\r\nverbose: yes",
        "n-items: 010\nrate: '0.001'\nverbose: True\n".encode("utf-16"),
        b'{"n_items": 10.0, "rate": 1E-3, "verbose": true}',
        b"---\nn_items: 1e1  # ten\nrate: .001\nverbose: on\n...\n",
    ],
)
def test_settings_file_encodings_and_styles_are_equivalent(cli, content):
    Path("réglages 1.yaml").write_bytes(content)
    result = cli.run_json(*ECHO, "--config", "réglages 1.yaml")
    assert (result["n_items"], result["rate"], result["verbose"]) == (10, 0.001, True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"n_item: 3", "s.yaml: n_item: Extra inputs are not permitted; did you mean n_items?"),
        (b"rate: 0,5", "s.yaml: rate: Input should be a valid number"),
        (b"n_items: 1.25e1", "s.yaml: n_items: Input should be a valid integer"),
        (b"n_items: 10,000", "s.yaml: n_items: Input should be a valid integer"),
        (b"rate:", "s.yaml: rate: Input should be a valid number, got None"),
        (b"Rate: 1", "s.yaml: Rate: Extra inputs are not permitted; did you mean rate?"),
        (b"rate: 1\nrate: 2", "s.yaml, line 2: rate is given twice"),
        (b"verbose: no\nrate: [1}", "s.yaml, line 2"),
        (b"- rate", "name: value"),
        (b"directory: caf\xe9 noir", "not UTF-8"),
        (b"rate: !!python/object/apply:os.getpid []", "could not determine a constructor"),
    ],
)
def test_invalid_settings_file_error_names_the_location(cli, content, cause):
    Path("s.yaml").write_bytes(content)
    assert cause in cli.get_input_error(*ECHO, "--config", "s.yaml")


@pytest.mark.parametrize("seed", range(10))
def test_random_settings_parse_equally_from_flags_and_files(cli, seed):
    generator = random.Random(seed)
    settings = {
        "n_items": generator.randrange(-(10**12), 10**12),
        "rate": generator.uniform(-1, 1) * 10 ** generator.randrange(-20, 20),
        "seeds": generator.sample(range(100), 3),
        "directory": "/" + "".join(generator.choices("aé 1#:'\"[*%-_", k=8)).rstrip(),
    }
    style = {"default_flow_style": generator.random() < 0.5, "line_break": generator.choice(["\n", "\r\n"])}
    text = yaml.safe_dump(
        dict(generator.sample(list(settings.items()), 4)), sort_keys=False, allow_unicode=True, **style
    )
    Path("s.yaml").write_bytes(text.encode(generator.choice(["utf-8", "utf-8-sig", "utf-16"])))
    flags = [f"--{name}={','.join(map(str, value)) if name == 'seeds' else value}" for name, value in settings.items()]
    for result in (cli.run_json(*ECHO, "--config", "s.yaml"), cli.run_json(*ECHO, *flags)):
        assert {name: result[name] for name in settings} == settings


def test_unknown_flags_and_missing_ones_are_bad_input(cli):
    assert "--n-item 3; did you mean --n-items? (see `simyard store echo --help`)" in cli.get_input_error(
        *ECHO, "--n_item", 3
    )
    assert cli.get_input_error("reacher", "ou") == "--rho: Field required"
    assert "absent.yaml" in cli.get_input_error(*ECHO, "--config", "absent.yaml")


@pytest.mark.parametrize("entry", list_all_flows(), ids=lambda entry: entry.name)
def test_every_flow_has_help_on_every_field_and_valid_presets(entry):
    assert [name for name, field in entry.model.model_fields.items() if not field.description] == []
    assert "smoke" in entry.presets
    from_the_user = {("driving_train", "original"): {"data": "recordings"}}
    for name, preset in entry.presets.items():
        entry.model(**preset, **from_the_user.get((entry.name, name), {}))


def test_help_imports_no_large_library():
    code = """
import json, sys
from simyard.catalog import SUBJECTS
from simyard.cli import main
for subject in SUBJECTS:
    try:
        main([subject, "--help"])
    except SystemExit:
        pass
print(json.dumps(list(sys.modules)))
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "usage: simyard reacher" in output
    assert not {"numpy", "prefect", "torch", "fsspec"} & set(json.loads(output.splitlines()[-1]))


def test_broken_pipe_causes_no_traceback():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "simyard", "store", "ls"], **pipes) as command:
        command.stdout.close()
        assert command.stderr.read() == b""
    assert command.returncode == 0


@pytest.mark.parametrize(
    "flags", [("--rate", 1, "--rate", 2), ("--verbose", "--no-verbose"), ("--config=a", "--config=b")]
)
def test_scalar_flag_given_twice_is_refused(cli, flags):
    assert "given" in cli.get_input_error(*ECHO, *flags)


def test_list_flag_given_twice_is_extended(cli):
    assert cli.run_json(*ECHO, "--seeds", 1, "--seeds", "2,3")["seeds"] == [1, 2, 3]


def test_mapping_flag_takes_json(cli, monkeypatch):
    monkeypatch.setitem(store.COMMANDS, "echo", Command(NightlyConfig, lambda config: config.pipelines))
    pipelines = {"reacher eval": {"preset": "smoke"}}
    assert cli.run_json(*ECHO, "--pipelines", json.dumps(pipelines)) == pipelines


def test_whitespace_around_a_path_is_stripped(cli, tmp_path):
    assert cli.run_json(*ECHO, "--directory", " mydata \n")["directory"] == str(tmp_path / "mydata")


@pytest.mark.parametrize(("path", "cause"), [("loop/out", "symbolic links"), ("caf\udce9", "UTF-8"), (" ", "empty")])
def test_unusable_path_is_bad_input(cli, path, cause):
    Path("loop").symlink_to("loop")
    assert cause in cli.get_input_error(*ECHO, "--directory", path)


ALIAS_BOMB = "rate: [&a0 [x, x]" + "".join(f", &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]" for i in range(12)) + "]"


@pytest.mark.parametrize(
    "content",
    [ALIAS_BOMB, "rate: &a [*a]", "rate: " + "[" * 100_000, "rate: " + "x" * 100_000, "? " + "x" * 100_000 + "\n: 1"],
    ids=range(5),
)
def test_oversized_settings_get_a_short_error(cli, content):
    Path("s.yaml").write_text(content)
    assert len(cli.get_input_error(*ECHO, "--config", "s.yaml")) < 2500


def test_output_is_valid_json_without_credentials_or_terminal_escapes(cli, monkeypatch):
    def run_command(config):
        logging.getLogger("simyard.test").warning("\x1b[2J http://me:hunter2@127.0.0.1/api")
        error = SimyardError("\x1b[2J http://me:hunter2@127.0.0.1/api")
        error.result = {"title": "\x1b]0;title\x07", "loss": float("nan")}
        raise error

    monkeypatch.setitem(store.COMMANDS, "echo", Command(EchoConfig, run_command))
    for completed in (cli(*ECHO), as_json := cli(*ECHO, "--json")):
        assert "127.0.0.1/api" in completed.stderr
        assert not any(text in completed.stdout + completed.stderr for text in ("\x1b", "hunter2"))
    assert json.loads(as_json.stdout)["loss"] is None
