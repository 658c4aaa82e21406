"""Generate the input files of speed.py."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from bidding_inputs import sample_site
from job_logs import generate_jobs, write_sacct_output, write_squeue_output

import flexhall
from flexhall.config import format_site_file
from flexhall.cooling.example import generate_example_site_log
from flexhall.cooling.plant import Plant

SITE = sample_site(seed=205)  # four job types and 485 servers
INPUT_SEED = 77


@dataclass(frozen=True)
class InputSet:
    """The inputs at one size.

    Attributes:
        size: Multiple of the typical size.
        directory: Holds the input files, and whatever the timed operations write.
        trial_readings: A value for each point of the plant, by name.
    """

    size: float
    directory: Path
    trial_readings: dict[str, float]


def write_input_sets(parent_directory, sizes):
    """Return an `InputSet` for each of the ascending `sizes`, all with the same trial readings."""
    directories = {size: Path(parent_directory, f"{size:g}") for size in sizes}
    for size, directory in directories.items():
        directory.mkdir()
        _write_bidding_inputs(directory, size)
        plant_log = _write_cooling_inputs(directory, size)
    trial_readings = plant_log.iloc[-1].drop("time").astype(float).to_dict()
    return [InputSet(size, directory, trial_readings) for size, directory in directories.items()]


def write_service_site(directory):
    """Write and return a site file with both the cluster and the plant of an input set."""
    cluster_text = (directory / "site.toml").read_text()
    _, _, cooling_keys = (directory / "plant.toml").read_text().partition("[cooling]")
    path = directory / "service.toml"
    path.write_text(
        f'{cluster_text}[serve]\nsignal = "signal.csv"\n'
        f'[cooling]\ndatabase = "plant.db"{cooling_keys}'
    )
    return path


def _write_bidding_inputs(directory, size):
    (directory / "site.toml").write_text(format_site_file(SITE))
    _write_signal(directory / "signal.csv", hours=168 * size)
    _write_prices(directory / "prices.csv", hour_count=round(8760 * size))
    _write_state(directory / "state.csv", job_count=round(10 * size))
    jobs = generate_jobs(job_count=round(100_000 * size))
    write_sacct_output(jobs, directory / "jobs.psv")
    write_squeue_output(jobs, directory / "queue.txt")


def _write_cooling_inputs(directory, size):
    """Write the plant's site file and log, and return the log."""
    (directory / "plant.toml").write_text(format_site_file(flexhall.load_site("plant")))
    log = generate_example_site_log(
        Plant(), time.time() - 3600, row_count=round(20_000 * size), seed=INPUT_SEED
    )
    log.to_csv(directory / "history.csv", index=False)
    return log


def _write_signal(path, hours):
    signal = flexhall.synthetic_signal(hours, seed=INPUT_SEED)
    times = pd.date_range("2025-03-01", periods=len(signal.values), freq="2s")
    pd.DataFrame({"time": times, "value": signal.values.round(6)}).to_csv(path, index=False)


def _write_prices(path, hour_count):
    times = pd.date_range("2015-01-01", periods=hour_count, freq="h", name="time")
    usd_per_mwh = np.random.default_rng(0).lognormal(4, 0.3, (hour_count, 2)).round(2)
    pd.DataFrame(usd_per_mwh, index=times, columns=["energy", "reserve"]).to_csv(path)


def _write_state(path, job_count):
    columns = {"job_type": SITE.type_names[0], "state": "waiting", "age_s": np.arange(job_count)}
    pd.DataFrame(columns).to_csv(path, index=False)
