import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import fsspec
import httpx
import numpy as np
import pytest

from simyard.errors import InputError
from simyard.store import CorruptArtifactError, Recipe, Store
from tests.support import corrupt_file, list_stored_files

RECIPE = Recipe.of("test.numbers", {"n": 3}, source="v1", libraries=["numpy"])


def write_numbers(work):
    np.save(work.folder / "a.npy", np.arange(300))
    (work.folder / "deep").mkdir()
    (work.folder / "deep" / "empty [1].txt").touch()
    return {"pair": (1, 2)}


def find_stored_file(store_url, name):
    [url] = [url for url in list_stored_files(store_url) if url.endswith(name)]
    return url


def test_second_call_is_a_hit_equal_to_the_first(store_url):
    first, first_hit = Store(store_url).cached(RECIPE, write_numbers)
    second, second_hit = Store(store_url).cached(RECIPE, lambda work: pytest.fail("computed again"))
    assert (first_hit, second_hit) == (False, True)
    assert first == second
    assert second.result == {"pair": [1, 2]}
    assert second["a.npy"].load().tolist() == list(range(300))
    assert second["deep/empty [1].txt"].read() == b""


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_failed_step_leaves_nothing(store_url, failure):
    def write_then_fail(work):
        write_numbers(work)
        raise failure

    with pytest.raises(failure):
        Store(store_url).cached(RECIPE, write_then_fail)
    assert list_stored_files(store_url) == []


def test_concurrent_writers_get_the_same_artifact(store_url):
    barrier = threading.Barrier(4)

    def run_writer(index):
        def compute(work):
            barrier.wait(60)
            (work.folder / "writer").write_text(str(index))

        return Store(store_url).cached(RECIPE, compute)[0]

    with ThreadPoolExecutor(4) as pool:
        artifacts = list(pool.map(run_writer, range(4)))
    assert len({artifact["writer"].read() for artifact in artifacts}) == 1
    assert len(list_stored_files(store_url)) == 2


def test_force_replaces_and_a_failed_force_keeps_the_old(store_url):
    store = Store(store_url)
    old, _ = store.cached(RECIPE, write_numbers)
    with pytest.raises(ZeroDivisionError):
        store.cached(RECIPE, lambda work: 1 / 0, force=True)
    assert store.find(RECIPE, verify_checksums=True) == old
    store.cached(RECIPE, lambda work: {"new": True}, force=True)
    with pytest.raises(CorruptArtifactError):
        old["a.npy"].read()
    assert store.find(RECIPE).result == {"new": True}
    assert len(list_stored_files(store_url)) == 1


@pytest.mark.parametrize("corruption", ["truncated", "altered", "deleted"])
def test_corrupt_file_raises_and_is_recomputed(store_url, corruption):
    store = Store(store_url)
    artifact, _ = store.cached(RECIPE, write_numbers)
    corrupt_file(find_stored_file(store_url, "a.npy"), corruption)
    with pytest.raises(CorruptArtifactError, match=r"a\.npy"):
        artifact["a.npy"].load()
    recomputed, hit = store.cached(RECIPE, write_numbers)
    assert not hit
    assert recomputed["a.npy"].load().sum() == 44850


@pytest.mark.parametrize("corruption", ["truncated", "deleted"])
def test_local_lookup_detects_a_file_of_the_wrong_size(tmp_path, corruption):
    store_url = str(tmp_path)
    Store(store_url).cached(RECIPE, write_numbers)
    corrupt_file(find_stored_file(store_url, "a.npy"), corruption)
    assert Store(store_url).find(RECIPE) is None


def edit_manifest(store_url, **fields):
    url = find_stored_file(store_url, "manifest.json")
    with fsspec.open(url) as file:
        manifest = json.load(file)
    with fsspec.open(url, "w") as file:
        json.dump(manifest | fields, file)


@pytest.mark.parametrize("fields", [{"result": {"pair": [1, 3]}}, {"writer": "../../other"}, {"files": None}])
def test_altered_manifest_is_a_miss(store_url, fields):
    Store(store_url).cached(RECIPE, write_numbers)
    edit_manifest(store_url, **fields)
    artifact, hit = Store(store_url).cached(RECIPE, write_numbers)
    assert not hit
    assert artifact.result == {"pair": [1, 2]}


def test_newer_format_is_refused_and_left_alone(store_url):
    Store(store_url).cached(RECIPE, write_numbers)
    edit_manifest(store_url, format_version=2)
    with pytest.raises(InputError, match="newer simyard"):
        Store(store_url).cached(RECIPE, write_numbers)
    assert len(list_stored_files(store_url)) == 3


def test_pickled_arrays_are_not_loaded(tmp_path):
    artifact, _ = Store(tmp_path).cached(RECIPE, lambda work: np.save(work.folder / "a.npy", np.array([{}])))
    with pytest.raises(ValueError, match="allow_pickle"):
        artifact["a.npy"].load()


@pytest.mark.parametrize(("after_kill", "expected"), [("nothing", {"step": 7}), ("corruption", None), ("force", None)])
def test_checkpoint_survives_a_failed_attempt(store_url, after_kill, expected):
    def save_then_interrupt(work):
        work.checkpoints.interval_s = 0
        work.checkpoints.save_if_due(lambda: {"step": 7})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Store(store_url).cached(RECIPE, save_then_interrupt)
    if after_kill == "corruption":
        corrupt_file(find_stored_file(store_url, "checkpoint"), "altered")
    artifact, _ = Store(store_url).cached(
        RECIPE, lambda work: {"restored": work.checkpoints.restore()}, force=after_kill == "force"
    )
    assert artifact.result["restored"] == expected
    assert len(list_stored_files(store_url)) == 1


def test_full_store_is_bad_input_and_keeps_nothing(tmp_path):
    def write_until_disk_full(work):
        write_numbers(work)
        with open("/dev/full", "wb", buffering=0) as full:  # noqa: PTH123
            full.write(b"x")

    with pytest.raises(InputError, match="No space left"):
        Store(tmp_path).cached(RECIPE, write_until_disk_full)
    assert list_stored_files(str(tmp_path)) == []


def test_missing_bucket_is_named(s3_endpoint):
    with pytest.raises(InputError, match="bucket absent does not exist"):
        Store("s3://absent/yard").backend.check()


def test_wrong_credentials_error_omits_the_secret(s3_url, s3_endpoint, cli):
    if os.environ.get("SIMYARD_TEST_TOOLS"):
        environment, command = os.environ | {"AWS_ACCESS_KEY_ID": "wrong"}, ["-m", "simyard", "store", "ls", "--store"]
        completed = subprocess.run([sys.executable, *command, s3_url], env=environment, capture_output=True, text=True)
        assert (completed.returncode, "AWS_ACCESS_KEY_ID" in completed.stderr, "test-secret" in completed.stderr) == (
            2,
            True,
            False,
        )
        return
    httpx.post(f"{s3_endpoint}/moto-api/reset-auth", content=b"0", trust_env=False)
    try:
        message = cli.get_input_error("store", "ls", "--store", s3_url)
    finally:
        httpx.post(f"{s3_endpoint}/moto-api/reset-auth", content=b"inf", trust_env=False)
    assert "AWS_ACCESS_KEY_ID" in message
    assert "test-secret" not in message


def test_credentials_in_a_url_are_refused_and_not_printed(cli):
    message = cli.get_input_error("store", "ls", "--store", "s3://me:hunter2@bucket/yard")
    assert "credentials" in message
    assert "hunter2" not in message
