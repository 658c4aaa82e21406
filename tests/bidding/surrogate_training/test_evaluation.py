import json
from dataclasses import asdict

import pytest
from support.search_methods import SAVED_DIRECTORY

import flexhall


def test_evaluate_model_reproduces_version_1_results():
    """A change to any feature or layer would change the predictions of users' models."""
    expected = json.loads((SAVED_DIRECTORY / "evaluation-1.json").read_text())

    evaluation = flexhall.evaluate_model(
        SAVED_DIRECTORY / "samples-1", SAVED_DIRECTORY / "model-1.safetensors"
    )

    assert asdict(evaluation) == pytest.approx(expected, rel=1e-3)
