import json
from dataclasses import replace

import jax
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file
from support.search_methods import SAVED_DIRECTORY

import flexhall
from flexhall.bidding.surrogate.network import build_network
from flexhall.bidding.surrogate_training.checkpoint import (
    Checkpoint,
    format_run_signature,
    read_checkpoint,
    write_checkpoint,
)

SAVED_MODEL_PATH = SAVED_DIRECTORY / "model-1.safetensors"


@pytest.fixture(scope="module")
def checkpoint():
    return Checkpoint(
        run_signature="signature",
        network=build_network(flexhall.load_model(SAVED_MODEL_PATH).weights),
        optimizer_state=(np.arange(3),),
        completed_epochs=2,
        elapsed_s=1.5,
        energy_j=30.0,
    )


@pytest.fixture
def checkpoint_path(checkpoint, tmp_path):
    path = tmp_path / "model.checkpoint"
    write_checkpoint(path, checkpoint)
    return path


def list_stored_layer_names():
    """Return the layers' names in a model file, in the order of a version 1 checkpoint."""
    names = ["embed_site", "embed_type", "site_to_types"]
    for index in range(2):
        layers = "project", "merge", "feed.up", "feed.down"
        names += [f"attention.{index}.{layer}" for layer in layers]
    names += ["types_to_site", "embed_bid", "embed_bid_type"]
    for index in range(3):
        layers = "site.up", "site.down", "tell", "types.up", "types.down"
        names += [f"residual.{index}.{layer}" for layer in layers]
    return [*names, "site_out", "type_out"]


def test_format_run_signature_matches_version_1_text():
    signature = format_run_signature(
        preset="default", epochs=60, seed=0, initial_model_digest=None, dataset_digest="ab12"
    )

    assert signature == "('default', 60, 0, None, 'ab12')"


def test_write_checkpoint_uses_version_1_metadata_keys(checkpoint_path):
    with safe_open(checkpoint_path, framework="numpy") as file:
        metadata = json.loads(file.metadata()["flexhall"])

    assert metadata == {"plan": "signature", "epochs": 2, "seconds": 1.5, "joules": 30.0}


def test_write_checkpoint_uses_version_1_leaf_order(checkpoint_path):
    model_tensors = load_file(SAVED_MODEL_PATH)
    names = [
        f"{layer}.{leaf}" for layer in list_stored_layer_names() for leaf in ("weight", "bias")
    ]
    expected_leaves = [*(model_tensors[name] for name in names), np.arange(3)]

    tensors = load_file(checkpoint_path)

    np.testing.assert_equal([tensors[str(index)] for index in range(len(tensors))], expected_leaves)


def test_read_checkpoint_restores_state(checkpoint, checkpoint_path):
    initial = Checkpoint("signature", checkpoint.network, optimizer_state=(np.zeros(3),))

    restored = read_checkpoint(checkpoint_path, initial)

    assert (restored.completed_epochs, restored.elapsed_s, restored.energy_j) == (2, 1.5, 30.0)
    np.testing.assert_equal(jax.tree.leaves(restored.optimizer_state), [np.arange(3)])


def test_read_checkpoint_rejects_other_run_signature(checkpoint, checkpoint_path):
    with pytest.raises(flexhall.InputError, match="other samples or settings"):
        read_checkpoint(checkpoint_path, replace(checkpoint, run_signature="other"))


def test_read_checkpoint_rejects_truncated_file(checkpoint, checkpoint_path):
    checkpoint_path.write_bytes(checkpoint_path.read_bytes()[:-100])

    with pytest.raises(flexhall.InputError, match="not a valid checkpoint"):
        read_checkpoint(checkpoint_path, checkpoint)
