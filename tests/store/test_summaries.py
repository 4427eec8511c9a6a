from unittest.mock import patch

import pytest

from simyard.store import Manifest, Recipe, Store, summaries
from simyard.store.summaries import list_summaries
from tests.support import corrupt_file


@pytest.fixture
def store(store_url, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(summaries, "_MIN_CACHED_COUNT", 1)
    return Store(store_url)


def create_artifact(store, seed, score):
    def write_score(work):
        (work.folder / "data.bin").write_bytes(b"data")
        return {"score": score}

    recipe = Recipe.of("lab.train", {"seed": seed, "password": "hunter2"}, source="1")
    return store.create(recipe, write_score, replace=True)


def list_scores(store):
    return {item.settings["seed"]: item.result["score"] for item in list_summaries(store)[0]["lab.train"]}


def test_second_listing_reads_no_manifest_and_caches_no_secret(store, tmp_path):
    create_artifact(store, 0, 1.5)
    expected = list_summaries(store)
    with patch.object(Manifest, "parse", side_effect=AssertionError):
        assert list_summaries(store) == expected
    [path] = (tmp_path / "cache/simyard/summaries").iterdir()
    assert "hunter2" not in path.read_text()


def test_listing_follows_every_change_to_the_store(store):
    _, _, deleted, corrupt = (create_artifact(store, seed, 1) for seed in range(4))
    assert list_scores(store) == {0: 1, 1: 1, 2: 1, 3: 1}
    create_artifact(store, 1, 2)
    create_artifact(store, 4, 1)
    store.delete_artifact(deleted)
    corrupt_file(f"{store.url}/{corrupt.entry_directory}/manifest.json", "truncated")
    assert list_scores(store) == {0: 1, 1: 2, 4: 1}
    assert [item["key"] for item in list_summaries(store)[1]] == [corrupt.key]
