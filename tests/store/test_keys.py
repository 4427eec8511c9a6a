import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import Annotated

import fsspec
import numpy as np
import pytest

from simyard.config import UNKEYED, Config, OutputPath
from simyard.errors import InputError
from simyard.store import Listing, Recipe


def compute_key(**settings):
    return Recipe.of("step", settings, source="v1").key


def test_every_part_of_a_recipe_changes_its_key():
    base = Recipe.of("step", {"n": 1}, source="v1", libraries=["numpy"])
    changes = [{"step": "other"}, {"source": "v2"}, {"settings": {"n": 2}}, {"versions": {"numpy": "0"}}]
    assert len({base.key, *(base.model_copy(update=change).key for change in changes)}) == 5


def test_unkeyed_fields_do_not_change_the_key():
    class Settings(Config):
        n: int = 1
        workers: Annotated[int, UNKEYED] = 1
        out: OutputPath | None = None

    assert (
        compute_key(s=Settings()) == compute_key(s=Settings(workers=8, out="elsewhere")) != compute_key(s=Settings(n=2))
    )


def test_equal_values_of_different_types_have_different_keys():
    values = [1, 1.0, True, "1", [1], {1}, {1: 0}, {"1": 0}, b"1", None, float("nan"), float("inf")]
    assert len({compute_key(x=value) for value in values}) == len(values)


def test_path_is_keyed_by_content():
    Path("a").write_text("same")
    Path("b").write_text("same")
    before = compute_key(file=Path("a"))
    assert before == compute_key(file=Path("b"))
    stat = Path("a").stat()
    Path("a").write_text("edit")
    os.utime("a", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert compute_key(file=Path("a")) != before
    with pytest.raises(InputError, match="absent"):
        compute_key(file=Path("absent"))


def test_arrays_count_by_value_not_by_memory_order():
    array = np.arange(6).reshape(2, 3)
    assert compute_key(x=array) == compute_key(x=np.asfortranarray(array)) != compute_key(x=array.reshape(3, 2))


def test_sets_give_one_key_in_every_process():
    code = "from simyard.store import Recipe; print(Recipe.of('step', {'x': set('abcdef')}, source='v1').key)"
    other = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "1"}, text=True)
    assert other.strip() == compute_key(x=set("fedcba"))


def test_unsupported_argument_type_is_refused():
    with pytest.raises(TypeError, match="cache_identity"):
        compute_key(x=threading.Lock())


def test_listing_key_changes_with_its_tree(store_url):
    def write_and_compute_key(name, content):
        with fsspec.open(f"{store_url}/{name}", "wb") as file:
            file.write(content)
        return compute_key(tree=Listing(store_url))

    keys = [write_and_compute_key("a/x", b"1"), write_and_compute_key("a/y", b"1"), write_and_compute_key("a/x", b"22")]
    assert len(set(keys)) == 3
    assert compute_key(tree=Listing(store_url)) == keys[-1]
