import pytest

from tests.garment.rewards.support import copy_example


@pytest.fixture
def example(tmp_path):
    return copy_example(tmp_path / "example")
