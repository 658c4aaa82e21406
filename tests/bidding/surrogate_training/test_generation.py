"""The Dask test is in this file because it shares the expensive `reference_directory` fixture."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack

import pandas as pd
import pyarrow.parquet as pq
import pytest
from distributed import Client
from support.search_methods import SAVED_DIRECTORY

import flexhall
from flexhall.bidding.surrogate_training import generation
from flexhall.bidding.surrogate_training.shards import find_shards, read_shard

SAMPLE_COUNT = 96
SAMPLES_PER_SHARD = 8  # one sample group


@pytest.fixture(scope="module", autouse=True)
def _small_shards():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(generation, "SAMPLES_PER_SHARD", SAMPLES_PER_SHARD)
        yield


@pytest.fixture(scope="module")
def reference_directory(tmp_path_factory):
    """The output of an uninterrupted local run."""
    directory = tmp_path_factory.mktemp("reference")
    flexhall.generate_samples(directory, samples=SAMPLE_COUNT)
    return directory


@pytest.fixture(scope="module")
def reference_samples(reference_directory):
    return pd.concat(map(pd.read_parquet, find_shards(reference_directory)))


def read_shard_bytes(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.parquet")}


def wait_until(predicate, description, timeout_s=90):
    deadline_s = time.monotonic() + timeout_s
    while not predicate():
        assert time.monotonic() < deadline_s, f"timed out waiting for {description}"
        time.sleep(0.01)


def start_python(stack, *arguments):
    """Start a Python process, which is killed when `stack` closes."""
    process = stack.enter_context(
        subprocess.Popen([sys.executable, *arguments], stderr=subprocess.DEVNULL)
    )
    stack.callback(process.kill)
    return process


def start_dask_cluster(stack, directory, worker_count):
    """Start a scheduler and workers on localhost. Return its address and the worker processes."""
    scheduler_file = directory / "scheduler.json"
    options = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    options += ["--scheduler-file", str(scheduler_file)]
    worker_options = ["--no-nanny", "--nthreads", "1", "--local-directory", str(directory)]
    start_python(stack, "-m", "distributed.cli.dask_scheduler", "--port", "0", *options)
    workers = [
        start_python(stack, "-m", "distributed.cli.dask_worker", *worker_options, *options)
        for _ in range(worker_count)
    ]
    wait_until(
        lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"),
        "the scheduler file",
    )
    address = json.loads(scheduler_file.read_text())["address"]
    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(worker_count, timeout=60)
    return address, workers


def test_generate_samples_varies_sites_and_policies(reference_samples):
    assert len(reference_samples) == SAMPLE_COUNT
    assert reference_samples["site"].nunique() == SAMPLE_COUNT / 8
    assert reference_samples["policy"].nunique() > 1
    assert reference_samples["hours"].min() >= 24


def test_generate_samples_concentrates_near_constraint_limits(reference_samples):
    max_late_share = reference_samples["late_share"].map(max)
    max_share = max_late_share.combine(reference_samples["tracking_miss_share"], max)

    assert max_share.between(0.02, 0.4).mean() > 0.5


def test_generate_samples_writes_version_1_schema(reference_directory):
    expected = pq.read_schema(SAVED_DIRECTORY / "samples-1" / "shard-00000.parquet")

    assert pq.read_schema(reference_directory / "shard-00000.parquet") == expected


def test_build_run_manifest_matches_version_1_file():
    expected = json.loads((SAVED_DIRECTORY / "samples-1" / "plan.json").read_text())
    settings = generation.SamplingSettings(sample_count=16, preset="default", seed=11)

    manifest = generation.build_run_manifest(settings)

    assert list(manifest.items()) == list(expected.items())


def test_generate_samples_resumes_after_kill(reference_directory, tmp_path):
    script = (
        f"import {generation.__name__} as generation; "
        f"generation.SAMPLES_PER_SHARD = {SAMPLES_PER_SHARD}; "
        f"generation.generate_samples({str(tmp_path)!r}, samples={SAMPLE_COUNT}, threads=1)"
    )
    with ExitStack() as stack:
        start_python(stack, "-c", script)
        wait_until(lambda: len(read_shard_bytes(tmp_path)) >= 3, "three shards")

    result = flexhall.generate_samples(tmp_path, samples=SAMPLE_COUNT, threads=3)

    assert 3 <= result.shards_kept < result.shards
    assert read_shard_bytes(tmp_path) == read_shard_bytes(reference_directory)


def test_generate_samples_on_dask_survives_worker_loss(reference_directory, tmp_path):
    output_directory = tmp_path / "samples"
    with ExitStack() as stack:
        address, workers = start_dask_cluster(stack, tmp_path, worker_count=2)

        def kill_first_worker(stage, share):
            if share > 0.3:
                workers[0].kill()

        flexhall.generate_samples(
            output_directory, samples=SAMPLE_COUNT, scheduler=address, progress=kill_first_worker
        )
        assert [worker.poll() is None for worker in workers] == [False, True]

    assert read_shard_bytes(output_directory) == read_shard_bytes(reference_directory)


def test_paper_preset_samples_within_published_ranges(tmp_path):
    flexhall.generate_samples(tmp_path, samples=24, preset="paper")

    for path in find_shards(tmp_path):
        (group,) = read_shard(path)
        cluster = group.site.cluster
        assert cluster.servers in (64, 100, 500, 1000)
        assert cluster.utilization in (0.5, 0.75, 0.8, 0.85, 0.9, 0.95)
        for bid in group.bids:
            assert 0.2 <= bid.power_kw / cluster.servers <= 0.6
            assert 0 <= bid.reserve_kw / cluster.servers <= 0.12


def test_generate_samples_rejects_directory_with_other_plan(reference_directory):
    expected = read_shard_bytes(reference_directory)

    with pytest.raises(flexhall.InputError, match="settings"):
        flexhall.generate_samples(reference_directory, samples=SAMPLE_COUNT, seed=1)

    assert read_shard_bytes(reference_directory) == expected


def test_generate_samples_rejects_directory_with_unrelated_files(tmp_path):
    (tmp_path / "notes.txt").touch()

    with pytest.raises(flexhall.InputError, match="empty"):
        flexhall.generate_samples(tmp_path, samples=8)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        pytest.param("--samples 0", "samples must be in [1, 2000000], got 0", id="sample_count"),
        pytest.param("--preset papr", "did you mean 'paper'", id="unknown_preset"),
        pytest.param("--preset paper --site W4", "defines its own sites", id="paper_with_site"),
        pytest.param("--signal regd.csv", "signal requires site", id="signal_without_site"),
        pytest.param("--guide missing.safetensors", "is not a file", id="missing_guide"),
        pytest.param("--scheduler no://address", "Dask scheduler", id="invalid_scheduler"),
    ],
)
def test_generate_command_rejects_invalid_options(run_cli, options, expected_message):
    assert expected_message in run_cli(f"surrogate generate samples {options}", expected_status=2)
