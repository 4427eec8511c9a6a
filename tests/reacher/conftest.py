import json

import pytest


@pytest.fixture(scope="session")
def golden(reference):
    return json.loads((reference / "reacher/golden.json").read_text())
