"""The commands and Python snippets in the README and docs run, page by page and in order, at smoke size.

Each `simyard` command is parsed and validated as written. Only the settings in SIZE_FIELDS and SIZE_OVERRIDES are then
replaced. An input that a page names without creating it needs an entry in INPUT_BUILDERS.
"""

import re
import runpy
import shlex
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

from simyard.catalog import NightlyConfig, list_all_flows
from simyard.cli import app, main
from simyard.cli.settings import parse_arguments
from simyard.driving.config import SYNTHETIC_LOCATION
from simyard.garment.samples import sample_specification
from tests.reacher.support import write_h5
from tests.servers import find_free_ports, is_listening, run_process
from tests.support import wait_until
from tests.transit.feeds import write_feed

ROOT = Path(__file__).parent.parent
REWARD_SERVER_PORT = "59876"

# Lines that cannot run here. The flags of a simyard command among them are still validated.
EXCLUDED_LINES = {
    "installation and shell set-up": r"^(make|pip|uv|python -m pip|\.|export|cd) ",
    "other programs' servers and workers, and GPUs": r"^(prefect|dask) |^CUDA_VISIBLE_DEVICES=|--device cuda",
    "other hosts": r"s3://|tcp://",
    "the Prefect server, which tests/cli/test_serve.py runs": r"^simyard (serve|deploy)\b",
    "Git histories, which tests/throughput/test_comparisons.py builds": r"^simyard throughput (compare|bisect) ",
    "requires trl": r"garment_grpo\.py",
}
# These take their values from the flow's smoke preset.
SIZE_FIELDS = {
    *("n_train", "n_eval", "n_fit", "n_episodes", "epochs", "batch_size", "channels", "directions"),
    *("rhos", "deltas", "lambs", "seeds", "cities", "trials", "test_samples", "num_steps", "samples", "sample_s"),
    *("synthetic_s", "rounds", "environments", "decisions", "bc_steps", "fail_on_regression"),
}
SIZE_OVERRIDES = {
    "driving synthesize": {"synthetic_s": 20},
    "garment": {"quality": "coarse", "workers": 1},
    "reacher": {"spot_check_frames": 0},
    "throughput run": {"tasks": ["gym/CartPole-v1"]},
    "transit design": {"seconds": 0.2, "evaluations": None},
    "transit train": {"city_stops": [20]},
}
SNIPPET_REPLACEMENTS = {r"seconds=\d+": "seconds=0.2", r"n_train=\d+": "n_train=100", r"\] \* \d+": "] * 2"}


def write_interaction_dataset(text):
    assert (
        main(["driving", "synthesize", "--out", "synthetic", "--recordings", "0,1,2,3,4", "--synthetic-s", "20"]) == 0
    )
    Path("interaction/maps").mkdir(parents=True)
    for location in set(re.findall(r"DR_\w+", text)):
        shutil.copytree(f"synthetic/trackfiles/{SYNTHETIC_LOCATION}", f"interaction/trackfiles/{location}")
        shutil.copy(f"synthetic/maps/{SYNTHETIC_LOCATION}.osm", f"interaction/maps/{location}.osm")


def write_garment_files(_):
    assert main(["garment", "samples", "--out", "bodies"]) == 0
    for path in list(Path("bodies").glob("mannequin*")):
        path.rename(str(path).replace("mannequin", "mean_all"))
    Path("rand_X_specification.json").write_text(sample_specification("top"))
    Path("mid_bending.yaml").write_text("sim: {config: {material: {garment_edge_ke: 10}}}")
    assert main(["garment", "drape", "rand_X_specification.json", "--out", "truth", "--quality", "coarse"]) == 0


def write_garment_dataset(_):
    assert main(["garment", "score", "--preset", "smoke"]) == 0
    example = Path("results/smoke/garment_score/example")
    shutil.copytree(example / "gcd", "GarmentCodeData_v2")
    shutil.copytree(example / "bodies", "GarmentCode/assets/bodies")
    for path in list(Path("GarmentCode/assets/bodies").iterdir()):
        shutil.copy(path, path.with_name(path.name.replace("mannequin", "mean_all")))
    Path("ids.txt").write_text("top\nskirt\n")
    Path("predictions").mkdir()
    Path("predictions/top_specification.json").write_text(sample_specification("top"))


def write_cities(text):
    from simyard.transit.cityfiles import write_city
    from simyard.transit.samples import generate_city

    Path("dir").mkdir()
    city = generate_city(40, streets="grid8")
    for name in set(re.findall(r"\bdir/\w+", text)):
        write_city(city, name)
    first_stop, second_stop = (int(stops[0]) + 1 for stops in city.adjacency.nonzero())
    Path("published.txt").write_text(f"Published\n1\n{first_stop}-{second_stop}\n")


INPUT_BUILDERS = {
    "town_gtfs.zip": lambda _: shutil.make_archive("town_gtfs", "zip", write_feed()),
    "reacher.h5": lambda _: write_h5("reacher.h5", lengths=[100] * 4),
    "~/interaction": write_interaction_dataset,
    "rand_X": write_garment_files,
    "GarmentCodeData_v2": write_garment_dataset,
    "dir/": write_cities,
}


def read_code_blocks(page):
    """Return the language and text of each shell, Python and YAML block."""
    tokens = MarkdownIt().parse((ROOT / page).read_text())
    return [(token.info, token.content) for token in tokens if token.info in ("sh", "bash", "python", "yaml")]


def parse_at_smoke_size(parser, arguments):
    command, config = parse_arguments(parser, arguments)
    name = " ".join(arguments[:2])
    smoke_preset = next((flow.presets["smoke"] for flow in list_all_flows() if flow.command == name), {})
    overrides = {field: value for field, value in smoke_preset.items() if field in SIZE_FIELDS}
    overrides |= SIZE_OVERRIDES.get(arguments[0], {}) | SIZE_OVERRIDES.get(name, {})
    overrides = {field: value for field, value in overrides.items() if field in command.model.model_fields}
    return command, command.model.model_validate(config.model_dump(exclude_unset=True) | overrides)


class PageRunner:
    """Runs the blocks of one page in one directory and one Python namespace."""

    def __init__(self, cli, servers):
        self.cli, self.servers = cli, servers
        [self.port] = find_free_ports(1)
        # The names that snippets take from the reader's own program.
        self.namespace = {"pattern_text": sample_specification("top"), "model": None, "dataset": None}
        self.namespace["GRPOTrainer"] = lambda *_, **__: None

    def run_shell_line(self, line):
        is_excluded = any(re.search(pattern, line) for pattern in EXCLUDED_LINES.values())
        program, *arguments = [word.removeprefix("~/") for word in shlex.split(line, comments=True) if word != "&"]
        if program == "simyard" and is_excluded:
            parse_arguments(app.create_parser(arguments[0]), arguments)
        elif program == "simyard" and arguments[:2] == ["garment", "serve"]:
            self.start_reward_server(arguments)
        elif program == "simyard":
            completed = self.cli(*(ROOT / word if word.startswith("examples/") else word for word in arguments))
            assert completed.exit_status == 0, f"{line}\n{completed.stdout}{completed.stderr}"
        elif not is_excluded:
            assert program == "python", f"{line}: add it to EXCLUDED_LINES if it cannot run in a test"
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(sys, "argv", re.sub(r"--steps \d+", "--steps 256", shlex.join(arguments)).split())
                with pytest.raises(SystemExit, match=r"^0$"):
                    runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")

    def start_reward_server(self, arguments):
        self.servers.close()
        command = [sys.executable, "-m", "simyard", *arguments, "--port", self.port, "--workers", 1]
        process = self.servers.enter_context(run_process(command, "server.log"))
        wait_until(lambda: process.poll() is not None or is_listening(self.port), 180)
        assert process.poll() is None, Path("server.log").read_text()

    def run_python(self, source):
        for pattern, replacement in (SNIPPET_REPLACEMENTS | {REWARD_SERVER_PORT: str(self.port)}).items():
            source = re.sub(pattern, replacement, source)
        exec(source, self.namespace)


PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if read_code_blocks(page)])
def test_documented_code_runs(page, cli, prefect_server, monkeypatch):
    blocks = read_code_blocks(page)
    text = "\n".join(source for _, source in blocks)
    for name, write_inputs in INPUT_BUILDERS.items():
        if name in text:
            write_inputs(text)
    monkeypatch.setattr(app, "parse_arguments", parse_at_smoke_size)
    with ExitStack() as servers:
        runner = PageRunner(cli, servers)
        for language, source in blocks:
            if language == "python":
                runner.run_python(source)
            elif language == "yaml":
                if "pipelines" in (settings := yaml.safe_load(source)):
                    NightlyConfig(**settings)
            else:
                for line in map(str.strip, re.split(r"\n|&&", source.replace("\\\n", " "))):
                    if line and not line.startswith("#"):
                        runner.run_shell_line(line)
