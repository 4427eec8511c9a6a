"""The S3 cases run only if SeaweedFS is in .tools, where `make test-faults` installs it."""

import atexit
import os
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from benchmarks.interfaces.survey import Call, Command
from simyard.store import Recipe, Store
from tests.servers import run_seaweedfs

WEED = Path(__file__).parents[2] / ".tools/conda/bin/weed"


@cache
def start_s3_bucket():
    import boto3

    stack = ExitStack()
    atexit.register(stack.close)
    url = stack.enter_context(run_seaweedfs(WEED, Path(stack.enter_context(tempfile.TemporaryDirectory()))))
    os.environ.update(AWS_ENDPOINT_URL=url, AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test-secret")
    os.environ.update(AWS_DEFAULT_REGION="us-east-1", AWS_EC2_METADATA_DISABLED="true")
    boto3.client("s3").create_bucket(Bucket="bench")
    return "s3://bench"


def create_artifact(store, files, content):
    def write(work):
        for number in range(files):
            (work.folder / str(number)).write_bytes(content)

    return store.create(Recipe.of("bench", {"run": uuid.uuid4().hex}, source=""), write)


@contextmanager
def prepare_round_trip(url, files, size_bytes):
    store, content = Store(url), os.urandom(size_bytes)
    yield lambda: [len(file.read()) for file in create_artifact(store, files, content).files()]


def generate_cases(directory, scale):
    backends = {"disk": (directory, 300 * scale)} | (
        {"S3": (f"{start_s3_bucket()}/{scale}", 30 * scale)} if WEED.exists() else {}
    )
    for backend, (root, count) in backends.items():
        for size, files, size_bytes in (
            (f"{20 * scale} MB", 1, 20_000_000 * scale),
            (f"{50 * scale} files", 50 * scale, 20_000),
        ):
            yield Call(f"Write and read, {backend}", size, prepare_round_trip, (f"{root}/files", files, size_bytes))
        store = Store(f"{root}/many")
        keys = [create_artifact(store, 1, bytes(20_000)).key for _ in range(count)]
        for query in ("verify", "ls", "du", f"lineage {keys[0]}", f"diff {keys[0]} {keys[1]}"):
            line = f"store {query} --store {root}/many"
            yield Command(f"`store {query.split()[0]}`, {backend}", f"{count:,} artifacts", line, interface="command")
