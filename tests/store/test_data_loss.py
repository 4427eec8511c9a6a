"""Corruption, refused requests and races must not destroy an intact file."""

import asyncio
import errno
import json
import math
import os
import time
from pathlib import Path

import numpy as np
import pytest
from aiobotocore.client import AioBaseClient
from botocore.exceptions import ClientError

from simyard.errors import InputError
from simyard.store import Recipe, Store, maintenance
from simyard.store.backend import Backend
from simyard.store.digests import hash_json
from simyard.store.exports import Destination
from simyard.store.leases import Lease
from tests.support import corrupt_file, list_stored_files


def make_recipe(seed=0):
    return Recipe(step="lab.model", source="", settings={"seed": seed}, versions={})


def create_model(store_url, weights="weights", seed=0, **options):
    def compute(work):
        (work.folder / "model.pt").write_text(weights)
        (work.folder / "report.html").write_text("report")

    return Store(store_url).create(make_recipe(seed), compute, **{"keep": True} | options)


def find_stored_file(store_url, name):
    [url] = [url for url in list_stored_files(store_url) if url.endswith(name)]
    return url


@pytest.fixture
def intercept_s3(monkeypatch):
    """Return a function that installs `get_error_code(operation, parameters)`, and returns the request log."""
    make_api_call = AioBaseClient._make_api_call

    def install(get_error_code=lambda *_: None):
        operations = []

        async def intercept(client, operation, parameters):
            operations.append(operation)
            if code := get_error_code(operation, parameters):
                raise ClientError({"Error": {"Code": code, "Message": code}}, operation)
            return await make_api_call(client, operation, parameters)

        monkeypatch.setattr(AioBaseClient, "_make_api_call", intercept)
        return operations

    return install


def test_intact_files_of_a_corrupt_artifact_are_exported(store_url, cli):
    model = create_model(store_url)
    corrupt_file(find_stored_file(store_url, "report.html"), "altered")
    for directory in ("first", "second"):
        completed = cli("store", "export", model.key, "--out", directory, "--store", store_url, "--json")
        assert (completed.exit_status, json.loads(completed.stdout)["corrupt_files"]) == (1, ["report.html"])
        assert Path(directory, "model.pt").read_text() == "weights"
    assert Store(store_url).find(make_recipe()) is None
    create_model(store_url, "retrained")
    [quarantined] = cli.run_json("store", "ls", "--store", store_url)["quarantined"]
    cli("store", "export", model.key, "--writer", quarantined["writer"], "--out", "third", "--store", store_url)
    assert Path("third/model.pt").read_text() == "weights"


@pytest.mark.parametrize("looked_up", [False, True])
def test_files_of_a_truncated_manifest_survive_gc(store_url, cli, monkeypatch, looked_up):
    model = create_model(store_url)
    corrupt_file(find_stored_file(store_url, "manifest.json"), "truncated")
    assert not looked_up or Store(store_url).find(make_recipe()) is None
    monkeypatch.setattr(maintenance, "LEFTOVER_AGE_DAYS", -1)
    assert cli.run_json("store", "gc", "--older-than-days", 0, "--yes", "--store", store_url)["garbage"] == []
    cli.run_json("store", "export", model.key, "--out", "recovered", "--store", store_url)
    assert Path("recovered/model.pt").read_text() == "weights"
    cli.run_json("store", "gc", model.key, "--yes", "--store", store_url)
    assert list_stored_files(store_url) == []


def test_failed_listing_is_an_error(tmp_path, monkeypatch):
    create_model(tmp_path)

    def fail_scandir(path):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="Input/output error"):
        patch.setattr(os, "scandir", fail_scandir)
        maintenance.verify_store(Store(tmp_path))


@pytest.mark.parametrize("same_store", [False, True])
def test_only_copy_of_an_exported_model_is_moved_aside(tmp_path, same_store):
    destination = Destination(tmp_path / "out", ["model.pt", "report.html"])
    destination.export(create_model("one", "first"), force=False)
    if same_store:
        corrupt_file(find_stored_file("one", "model.pt"), "altered")
    destination.export(create_model("one" if same_store else "two", "second", seed=1), force=False)
    assert [path.read_text() for path in sorted(tmp_path.glob("out/**/model.pt"))] == ["second", "first"]


def test_conditional_request_conflict_is_retried(s3_url, intercept_s3):
    codes = ["ConditionalRequestConflict"] * 2
    intercept_s3(lambda _, parameters: "IfNoneMatch" in parameters and codes and codes.pop())
    assert create_model(s3_url) == Store(s3_url).find(make_recipe(), verify_checksums=True)
    assert not codes


@pytest.mark.parametrize("during_deletion", [False, True])
def test_gc_spares_a_subject_leased_after_listing(store_url, monkeypatch, during_deletion):
    store, model = Store(store_url), create_model(store_url, keep=False)
    garbage, remove_many = maintenance.find_garbage(store, older_than_days=-1), Backend.remove_many
    assert garbage
    with Lease(store_url) as lease:
        if during_deletion:
            monkeypatch.setattr(Backend, "remove_many", lambda *args: lease.acquire("lab.model") or remove_many(*args))
        else:
            lease.acquire("lab.model")
        assert maintenance.collect_garbage(store, garbage) == []
    assert store.find(make_recipe(), verify_checksums=True) == model


def test_gc_spares_an_artifact_replaced_after_listing(store_url):
    store, _ = Store(store_url), create_model(store_url, keep=False)
    garbage = maintenance.find_garbage(store, older_than_days=-1)
    model = create_model(store_url, "retrained", replace=True)
    maintenance.collect_garbage(store, garbage)
    assert store.find(make_recipe(), verify_checksums=True) == model


def test_unsupported_scheme_is_refused(cli):
    assert "s3:// URL, not memory://" in cli.get_input_error("store", "ls", "--store", "memory://yard")


def test_store_works_without_permission_to_delete(s3_url, intercept_s3):
    intercept_s3(lambda operation, _: operation.startswith("Delete") and "AccessDenied")
    create_model(s3_url)
    corrupt_file(find_stored_file(s3_url, "model.pt"), "altered")
    assert Store(s3_url).find(make_recipe(), verify_checksums=True) is None
    assert create_model(s3_url, "second")["model.pt"].read() == b"second"
    assert create_model(s3_url, "third", replace=True) == Store(s3_url).find(make_recipe())


def test_read_only_store_is_refused_before_the_work(s3_url, intercept_s3):
    intercept_s3(lambda operation, _: operation == "PutObject" and "AccessDenied")
    with pytest.raises(InputError, match="s3:PutObject was refused"):
        Store(s3_url).cached(make_recipe(), lambda work: pytest.fail("computed"))


def test_store_works_under_a_prefix_scoped_policy(s3_url, intercept_s3):
    def get_error_code(operation, parameters):
        name = parameters.get("Key") or parameters.get("Prefix", "")
        is_missing_manifest = operation == "GetObject" and "PutObject" not in operations
        return (not name.startswith("yard/") or is_missing_manifest) and "AccessDenied"

    operations = intercept_s3(get_error_code)
    Store(s3_url).backend.check()
    assert Store(s3_url).find(make_recipe()) is None
    assert create_model(s3_url) == Store(s3_url).find(make_recipe())


def test_newer_format_does_not_stop_maintenance(tmp_path, cli, monkeypatch):
    newer, current = create_model("store", keep=False), create_model("store", seed=1)
    Path("store", newer.entry_directory, "manifest.json").write_text('{"format_version": 2}')
    monkeypatch.setattr(maintenance, "LEFTOVER_AGE_DAYS", -1)
    assert [item["key"] for item in cli.run_json("store", "ls")["artifacts"]] == [current.key]
    assert cli.run_json("store", "verify") == {"checked": 1, "damaged": []}
    assert cli.run_json("store", "gc", "--older-than-days", 0, "--yes")["garbage"] == []
    assert "newer simyard" in cli.get_input_error("store", "show", newer.key)


def test_non_utf8_file_name_is_stored_and_exported(store_url, cli):
    name = os.fsdecode(b"caf\xe9.txt")
    artifact = Store(store_url).create(make_recipe(), lambda work: (work.folder / name).write_text("x"))
    assert cli.run_json("store", "export", artifact.key, "--out", "out", "--store", store_url)["files"] == [name]
    assert Path("out", name).read_text() == "x"


def test_bulk_lookup_sends_one_concurrent_request_for_each_recipe(s3_url, intercept_s3, monkeypatch):
    models = [create_model(s3_url, seed=seed) for seed in range(2)]
    operations, make_api_call, start_times = intercept_s3(), AioBaseClient._make_api_call, []

    async def wait_for_all_requests(*args):
        start_times.append(time.monotonic())
        while len(start_times) < 20:
            assert time.monotonic() < start_times[0] + 30
            await asyncio.sleep(0.01)
        return await make_api_call(*args)

    monkeypatch.setattr(AioBaseClient, "_make_api_call", wait_for_all_requests)
    assert Store(s3_url).find_many([make_recipe(seed) for seed in range(20)]) == models + [None] * 18
    assert operations == ["GetObject"] * 20


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, {}),
        (0, 0),
        ("", ""),
        ([], []),
        (math.nan, math.nan),
        ((1, -math.inf), [1, -math.inf]),
        ({np.int64(1): np.float32(0.5), "path": Path("/a")}, {"1": 0.5, "path": "/a"}),
        ({"array": np.array([[1, np.nan]])}, {"array": [[1, math.nan]]}),
        ({"set": {1}, (1, 2): 1j}, {"set": "{1}", "(1, 2)": "1j"}),
        ((cycle := [], cycle.append(cycle))[0], "[[...]]"),
    ],
)
def test_any_result_is_published_as_valid_json(tmp_path, value, expected):
    created = Store(tmp_path).create(make_recipe(), lambda work: value)
    assert [created.result] == [Store(tmp_path).find(make_recipe()).result] == [expected]
    json.loads((tmp_path / created.entry_directory / "manifest.json").read_text(), parse_constant=pytest.fail)


def test_finite_result_keeps_its_format_1_digest(tmp_path):
    created = Store(tmp_path).create(make_recipe(), lambda work: {"pair": (1, 2.5), 3: None})
    assert created.manifest.digest == hash_json([{}, {"pair": [1, 2.5], "3": None}])
