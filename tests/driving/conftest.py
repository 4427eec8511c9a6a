import pytest

from simyard.driving.scenes import load_scene
from simyard.driving.scenes.synthetic import write_roundabout


@pytest.fixture(scope="session")
def synthetic(tmp_path_factory):
    """A read-only dataset directory with two recordings of 90 s."""
    data = tmp_path_factory.mktemp("synthetic")
    write_roundabout(data, [0, 1], 90)
    return data


@pytest.fixture(scope="session")
def roundabout(synthetic):
    return load_scene(synthetic, recordings=[0, 1])
