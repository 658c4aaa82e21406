import json
from pathlib import Path

import numpy as np
import pytest

from flexhall.optimize.runtime import configure_model_runtime


@pytest.fixture(autouse=True)
def _use_model_runtime():
    with configure_model_runtime():
        yield


@pytest.fixture(scope="session")
def botorch():
    """A small regression problem, with BoTorch's results for it."""
    saved = json.loads((Path(__file__).parents[1] / "saved/botorch.json").read_text())
    return {name: np.array(value) for name, value in saved.items()}
