"""Fail each file-system call or S3 request of an operation in turn. No kept file may be lost."""

import builtins
import errno
import io
import os
import tempfile
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import fsspec
import pytest
from aiobotocore.client import AioBaseClient
from botocore.exceptions import ClientError

from simyard.errors import SimyardError
from simyard.store import Recipe, Store, maintenance
from simyard.store.exports import Destination
from tests.support import list_stored_files

OS_FUNCTIONS = [
    "fsync",
    "link",
    "listdir",
    "lstat",
    "mkdir",
    "open",
    "rename",
    "replace",
    "rmdir",
    "scandir",
    "stat",
    "unlink",
]


class Fault:
    """Fails the call with index `index`. With `after_effect`, the call is made first, as when a response is lost."""

    def __init__(self, index, after_effect):
        self.index, self.after_effect, self.was_raised, self._calls = index, after_effect, False, count()

    def wrap_function(self, function):
        def call(*args, **kwargs):
            if next(self._calls) != self.index:
                return function(*args, **kwargs)
            self.was_raised = True
            if self.after_effect and function.__name__ != "open":
                function(*args, **kwargs)
            raise OSError(errno.EIO, "injected")

        return call

    def wrap_request(self, make_api_call):
        async def call(client, operation, parameters):
            if next(self._calls) != self.index:
                return await make_api_call(client, operation, parameters)
            self.was_raised = True
            if self.after_effect:
                await make_api_call(client, operation, parameters)
            raise ClientError({"Error": {"Code": "InternalError", "Message": "injected"}}, operation)

        return call

    @contextmanager
    def inject(self, store):
        with pytest.MonkeyPatch.context() as patch, suppress(OSError, SimyardError):
            if store.backend.is_local:
                for module, name in [(builtins, "open"), (io, "open"), *((os, name) for name in OS_FUNCTIONS)]:
                    patch.setattr(module, name, self.wrap_function(getattr(module, name)))
            else:
                patch.setattr(AioBaseClient, "_make_api_call", self.wrap_request(AioBaseClient._make_api_call))
            yield


def make_recipe(name):
    return Recipe(step="lab.model", source="", settings={"name": name}, versions={})


def create_model(store, name, weights, finished=None, **options):
    def compute(work):
        (work.folder / "model.pt").write_bytes(weights)
        if finished is not None:
            finished.append(weights)

    return store.create(make_recipe(name), compute, **{"keep": True} | options)


def read_all_models(*urls):
    return {
        fsspec.open(url, use_listings_cache=False).open().read()
        for root in urls
        for url in list_stored_files(str(root))
        if url.endswith("model.pt")
    }


@pytest.mark.parametrize("after_effect", [False, True])
@pytest.mark.parametrize("operation", ["create", "replace", "find", "export", "gc"])
def test_no_failed_call_loses_a_kept_file(store_url, tmp_path, monkeypatch, operation, after_effect):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(maintenance, "LEFTOVER_AGE_DAYS", -1)
    for index in count():
        store, fault, finished = Store(f"{store_url}/{index}"), Fault(index, after_effect), []
        (local := tmp_path / f"local{index}").mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(local))
        model, destination = create_model(store, "kept", b"old"), Destination(local / "out", ["model.pt"])
        if operation == "export":
            destination.export(create_model(Store(tmp_path / "other"), "other", b"only copy"), force=False)
            finished.append(b"only copy")
        elif operation == "gc":
            create_model(store, "garbage", b"garbage", keep=False)

        with fault.inject(store):
            match operation:
                case "create":
                    create_model(store, "new", b"new", finished)
                case "replace":
                    create_model(store, "kept", b"new", finished, replace=True)
                case "find":
                    assert [store.find(make_recipe("kept"), verify_checksums=flag) for flag in (False, True)] == [
                        model
                    ] * 2
                case "export":
                    destination.export(model, force=False)
                case "gc":
                    maintenance.collect_garbage(store, maintenance.find_garbage(store, older_than_days=-1))

        weights = store.find(make_recipe("kept"), verify_checksums=True)["model.pt"].read()
        assert weights == b"old" or (operation, weights) == ("replace", b"new")
        assert set(finished) <= read_all_models(store.url, local)
        assert maintenance.verify_store(store)["damaged"] == []
        if operation == "export":
            destination.export(model, force=False)
            assert Path(destination.folder, "model.pt").read_bytes() == b"old"
            assert b"only copy" in read_all_models(local)
        if not fault.was_raised:
            break
    assert index > 0
