import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file
from support.search_methods import SAVED_DIRECTORY, make_search_problem

import flexhall
from flexhall.bidding.surrogate.model import BUNDLED_MODEL_PATH
from flexhall.config import EXAMPLES

SAVED_MODEL_PATH = SAVED_DIRECTORY / "model-1.safetensors"
INVALID_MODEL_MESSAGE = "not a valid flexhall model"


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.safetensors"


def test_bundled_model_is_under_2_mb():
    assert BUNDLED_MODEL_PATH.stat().st_size < 2e6


def test_bundled_model_has_documented_ranges():
    ranges = flexhall.load_model().scope.ranges

    assert ranges["the number of job types"] == (1, 32)
    assert ranges["servers"] == (16, 100_000)


@pytest.mark.parametrize("site_name", sorted(set(EXAMPLES) - {"plant"}))
def test_bundled_model_supports_example_site(site_name):
    assert make_search_problem(flexhall.load_site(site_name)).unsupported_reason is None


def test_save_and_load_preserve_digest(model_path):
    flexhall.load_model().save(model_path)

    assert flexhall.load_model(model_path).digest == flexhall.load_model().digest


def test_save_writes_version_1_names(model_path):
    flexhall.load_model(SAVED_MODEL_PATH).save(model_path)

    with safe_open(model_path, framework="numpy") as file:
        metadata = json.loads(file.metadata()["flexhall"])
        tensor_names = set(file.keys())
    assert list(metadata) == ["policies", "ranges", "every_limit", "format_version"]
    assert {"mixes", "attention.0.feed.up.weight", "residual.2.tell.bias"} <= tensor_names
    assert model_path.read_bytes() == SAVED_MODEL_PATH.read_bytes()


def test_digest_of_version_1_model_is_stable():
    """Sample plans and checkpoints store the digest, and only resume if it is unchanged."""
    assert flexhall.load_model(SAVED_MODEL_PATH).digest == "78ac33285a5a0f95"


def test_load_model_rejects_missing_file(model_path):
    with pytest.raises(flexhall.InputError, match="is not a file"):
        flexhall.load_model(model_path)


def test_load_model_rejects_truncated_file(model_path):
    model_path.write_bytes(SAVED_MODEL_PATH.read_bytes()[:-100])

    with pytest.raises(flexhall.InputError, match=INVALID_MODEL_MESSAGE):
        flexhall.load_model(model_path)


def test_load_model_rejects_file_without_metadata(model_path):
    save_file({"weight": np.ones(3)}, model_path)

    with pytest.raises(flexhall.InputError, match=INVALID_MODEL_MESSAGE):
        flexhall.load_model(model_path)


def test_load_model_rejects_nan_weights(model_path):
    model = flexhall.load_model()
    replace(model, weights=model.weights | {"type_out.bias": np.full(4, np.nan)}).save(model_path)

    with pytest.raises(flexhall.InputError, match=INVALID_MODEL_MESSAGE):
        flexhall.load_model(model_path)


def test_load_model_rejects_newer_format_version(model_path):
    save_file({"weight": np.ones(3)}, model_path, {"flexhall": json.dumps({"format_version": 2})})

    with pytest.raises(flexhall.InputError, match="upgrade flexhall"):
        flexhall.load_model(model_path)
