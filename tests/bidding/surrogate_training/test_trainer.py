"""Train on samples of one site, then evaluate the model and bid with it."""

import json
import math
import shutil
from dataclasses import replace

import jax
import pytest
from support.diagnostics import find_diagnostic
from support.factories import make_downsampled_signal
from support.search_methods import SAVED_DIRECTORY

import flexhall
from flexhall import synthetic_signal
from flexhall.bidding.surrogate_training import trainer
from flexhall.bidding.surrogate_training.presets import TRAINING_PRESETS
from flexhall.bidding.surrogate_training.shards import find_shards, read_shard

SIGNAL = make_downsampled_signal()
SAMPLE_COUNT = 768
EPOCH_COUNT = 40


@pytest.fixture(scope="module")
def site():
    """A site with fewer servers than the bundled model supports."""
    w6 = flexhall.load_site("W6")
    cluster = w6.cluster.model_copy(update={"servers": 12})
    job_type = w6.job_types[1].model_copy(update={"nodes": 1, "qos_threshold": 8})
    return w6.model_copy(update={"cluster": cluster, "job_types": [job_type]})


@pytest.fixture(scope="module")
def samples_directory(site, tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")
    flexhall.generate_samples(directory, samples=SAMPLE_COUNT, site=site, signal=SIGNAL)
    return directory


@pytest.fixture(scope="module")
def mix_ids(samples_directory):
    return {group.mix_id for path in find_shards(samples_directory) for group in read_shard(path)}


@pytest.fixture(scope="module")
def models_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def training_result(samples_directory, models_directory):
    return flexhall.train_model(samples_directory, models_directory / "default", epochs=EPOCH_COUNT)


@pytest.fixture(scope="module")
def model_path(training_result, models_directory):
    return models_directory / "default"


@pytest.fixture(scope="module")
def paper_training_result(samples_directory, models_directory):
    """Train with small batches: the paper's 512 would make half of each epoch padding."""
    small_preset = replace(TRAINING_PRESETS["paper"], batch_size=64, epochs=25)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(TRAINING_PRESETS, "paper", small_preset)
        yield flexhall.train_model(samples_directory, models_directory / "paper", preset="paper")


@pytest.fixture(scope="module")
def paper_model(paper_training_result, models_directory):
    return flexhall.load_model(models_directory / "paper")


def test_train_model_reports_samples_time_and_energy(training_result):
    assert training_result.samples + training_result.held_out_samples == SAMPLE_COUNT
    assert training_result.seconds > 0
    assert training_result.energy_wh > 0


def test_bundled_model_rejects_small_site(site):
    with pytest.raises(
        flexhall.InputError, match="servers is 12, outside the training range of 16"
    ):
        flexhall.bid(site, SIGNAL, method="condor")


def test_trained_model_bids_nearly_as_well_as_verified_search(site, model_path):
    bid = flexhall.bid(
        site, SIGNAL, method="condor", policy="deadline", model=model_path, check=False
    )

    outcome = flexhall.simulate(site, bid, synthetic_signal(96, seed=8))

    assert outcome.feasible
    assert outcome.saving_share > 0.8 * flexhall.bid(site, SIGNAL).check.saving_share


def test_evaluate_command_excludes_trained_mixes(samples_directory, model_path, mix_ids, run_cli):
    holdout_mix_ids = mix_ids - set(flexhall.load_model(model_path).mix_ids)

    output = run_cli(f"surrogate evaluate {samples_directory} --model {model_path} --json")

    evaluation = json.loads(output)
    assert 0 < len(holdout_mix_ids) < len(mix_ids) / 5
    assert evaluation["mixes"] == len(holdout_mix_ids)
    assert evaluation["false_feasible_share"] < 0.2
    assert evaluation["late_share_error"] < 0.1


def test_evaluate_command_uses_all_mixes_for_bundled_model(samples_directory, mix_ids, run_cli):
    assert f"{len(mix_ids)} job mixes" in run_cli(f"surrogate evaluate {samples_directory}")


def test_train_model_resumes_to_identical_model(samples_directory, model_path, tmp_path):
    def interrupt_halfway(stage, share):
        if stage == "Training" and share >= 0.5:
            raise KeyboardInterrupt

    output_path = tmp_path / "model.safetensors"
    with pytest.raises(KeyboardInterrupt):
        flexhall.train_model(
            samples_directory, output_path, epochs=EPOCH_COUNT, progress=interrupt_halfway
        )
    with pytest.raises(flexhall.InputError, match="other samples or settings"):
        flexhall.train_model(samples_directory, output_path, epochs=EPOCH_COUNT + 1)

    result = flexhall.train_model(samples_directory, output_path, epochs=EPOCH_COUNT)

    assert result.resumed_epochs == EPOCH_COUNT / 2
    assert output_path.read_bytes() == model_path.read_bytes()
    assert list(tmp_path.iterdir()) == [output_path]


def test_paper_preset_reduces_loss(samples_directory, paper_training_result, run_cli):
    output = run_cli(
        f"surrogate train {samples_directory} --preset paper --epochs 1 --out model --json"
    )

    assert paper_training_result.loss < 0.9 * json.loads(output)["loss"]


def test_paper_preset_holds_out_30_percent(paper_training_result):
    assert paper_training_result.held_out_samples / SAMPLE_COUNT == pytest.approx(0.3, abs=0.14)


def test_paper_model_bids_enough_power_for_workload(site, paper_model):
    bid = flexhall.bid(site, SIGNAL, method="condor", model=paper_model, check=False)

    assert flexhall.simulate(site, bid, SIGNAL).work_done_share > 0.99


def test_paper_model_does_not_guide_verified_search(site, paper_model):
    bid = flexhall.bid(site, SIGNAL, model=paper_model)

    note = find_diagnostic(bid.check.notes, "surrogate_not_used")
    assert note.details["reason"].code == "cost_only_model"


def test_train_model_reports_divergence_with_remedy(monkeypatch, tmp_path):
    def take_diverging_step(optimizer, loss_function, network, optimizer_state, batch):
        return jax.tree.map(lambda leaf: leaf * math.nan, network), optimizer_state

    monkeypatch.setattr(trainer, "_take_gradient_step", take_diverging_step)

    with pytest.raises(flexhall.InputError, match=r"epoch 1.*delete .*model\.checkpoint.*seed"):
        flexhall.train_model(SAVED_DIRECTORY / "samples-1", tmp_path / "model")

    assert not (tmp_path / "model").exists()


def test_train_command_rejects_directory_as_output(run_cli):
    error = run_cli(f"surrogate train {SAVED_DIRECTORY / 'samples-1'} --out .", expected_status=2)

    assert "is a directory" in error


def test_train_command_does_not_overwrite_input_shard(run_cli, tmp_path):
    shard_path = tmp_path / "shard-0.parquet"
    shutil.copy(SAVED_DIRECTORY / "samples-1" / "shard-00000.parquet", shard_path)
    expected = shard_path.read_bytes()

    error = run_cli("surrogate train . --out shard-0.parquet", expected_status=2)

    assert "shard-0.parquet" in error
    assert shard_path.read_bytes() == expected
