"""A small data set, and a real server on it."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from simyard.garment.config import RewardConfig
from simyard.garment.rewards.ground_truth.index import open_index
from simyard.garment.rewards.items import parse_item
from simyard.garment.rewards.samples import stretched, write_example_dataset
from simyard.garment.rewards.scoring.resolver import SampleResolver, list_requests
from simyard.garment.rewards.scoring.scorer import Scorer
from simyard.garment.rewards.scoring.worker import Evaluator, WorkItem
from simyard.garment.samples import sample_specification
from simyard.store import Store
from tests.support import wait_until

TOP = sample_specification("top")


@cache
def _generate_example():
    directory = tempfile.TemporaryDirectory(prefix="simyard-example-")
    write_example_dataset(Path(directory.name), "coarse")
    return directory


def copy_example(directory):
    """Copy the example: garments_0 has top and trousers, and garments_1 a stiffer skirt and dress."""
    return Path(shutil.copytree(_generate_example().name, directory))


def get_data_flags(example):
    directories = ["--gcd-root", example / "gcd", "--bodies", example / "bodies"]
    return [*directories, "--default-body", "mannequin", "--quality", "coarse"]


def make_top(number):
    """Return a top that drapes, and differs for each `number`."""
    return stretched(TOP, 1 + number / 1000)


def make_item(text, sample_id="top"):
    return {"spec_json": text, "sample_id": sample_id}


def write_lines(path, items):
    Path(path).write_text("".join(f"{json.dumps(entry)}\n" for entry in items))
    return path


def create_score_function(directory, keep_directory=None, **settings):
    config = RewardConfig(
        **{"bodies": directory / "bodies", "default_body": "mannequin", "quality": "coarse"} | settings
    )
    store = Store("store")
    resolver = SampleResolver(config, open_index(store, str(directory / "gcd")), "cpu")

    def score(text, sample_id, after_resolving=lambda: None):
        (resolved,) = resolver.resolve_items([parse_item(make_item(text, sample_id))])
        after_resolving()
        evaluations, misses = Scorer(config, store, keep_directory).split_cached(list_requests([resolved]))
        responses = [Evaluator(store.url, keep_directory).evaluate(WorkItem(request)) for request in misses]
        evaluations |= zip(misses, (response.evaluation for response in responses), strict=True)
        is_draped = any(response.is_draped for response in responses)
        return resolved.format_result(evaluations, config) | {"draped": is_draped}

    return score


class Server:
    def __init__(self, process, log):
        self.process, self.log = process, log

        def find_address():
            assert process.poll() is None, log.read_text()
            return re.search(r"http://\S+", log.read_text())

        self.url = wait_until(find_address, 120)[0]


@contextmanager
def run_server(example, *flags, env=None):
    command = [sys.executable, "-m", "simyard", "garment", "serve", "--port", 0, "--device", "cpu", "--workers", 1]
    command += ["--store", example / "store", *get_data_flags(example), *flags]
    log = example / "server.log"
    with log.open("w") as file, subprocess.Popen(map(str, command), stderr=file, stdout=file, env=env) as process:
        try:
            yield Server(process, log)
        finally:
            process.terminate()
