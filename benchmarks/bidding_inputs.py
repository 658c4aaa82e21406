"""Sites and signal splits that several bidding benchmarks use."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import flexhall
from flexhall import Signal

CPU_SITE_NAMES = ("W3", "W4", "W5", "W6", "W7", "W8")
GPU_SITE_NAMES = ("ai-inference", "ai-mixed", "ai-training")
TRAINING_DAY_INDICES = ([0, 1, 2, 3], [-4, -3, -2, -1], [0, 2, 5])  # one list for each split
HOLDOUT_SEED = 100  # differs from the searches' seeds, so that a holdout run has new arrivals


class SignalSplit(NamedTuple):
    """A signal's days, divided into those that a search may use and the holdout set."""

    training: Signal
    holdout: Signal
    holdout_days: list[Signal]


def reshape_into_windows(signal, window_s):
    """Return the complete windows of the signal, with shape (window_count, tick_count)."""
    tick_count = round(window_s / signal.period_s)
    window_count = len(signal.values) // tick_count
    return signal.values[: window_count * tick_count].reshape(window_count, tick_count)


def split_signal(signal, training_day_indices=TRAINING_DAY_INDICES[0]):
    days = reshape_into_windows(signal, window_s=86_400)
    holdout_days = np.delete(days, training_day_indices, axis=0)
    return SignalSplit(
        training=Signal(days[training_day_indices].ravel(), signal.period_s),
        holdout=Signal(holdout_days.ravel(), signal.period_s),
        holdout_days=[Signal(day, signal.period_s) for day in holdout_days],
    )


def build_all_splits(signal):
    return [split_signal(signal, day_indices) for day_indices in TRAINING_DAY_INDICES]


def override_cluster(site, **changes):
    return site.model_copy(update={"cluster": site.cluster.model_copy(update=changes)})


def sample_site(seed):
    """Return a random site. These sites were not used to tune the policy or the search."""
    rng = np.random.default_rng(seed)
    idle_power_w = rng.uniform(80, 200)
    type_count = rng.integers(1, 7)
    job_types = [
        _sample_job_type(f"type {index}", idle_power_w, rng) for index in range(type_count)
    ]
    cluster = {
        "servers": int(np.exp(rng.uniform(4.6, 8))),
        "idle_power_w": idle_power_w,
        "utilization": rng.uniform(0.5, 0.85),
        "standby_power_w": rng.choice([None, idle_power_w + 250]),
    }
    return flexhall.Site(cluster=cluster, job_types=job_types)


def _sample_job_type(name, idle_power_w, rng):
    min_runtime_s = np.exp(rng.uniform(3, 8))
    min_power_w = idle_power_w + rng.uniform(30, 120)
    return {
        "name": name,
        "nodes": int(2 ** rng.integers(4)),
        "min_power_w": min_power_w,
        "max_power_w": min_power_w + rng.uniform(20, 500),
        "min_runtime_s": min_runtime_s,
        "max_runtime_s": min_runtime_s * np.exp(rng.uniform(0.05, 1.4)),
        "qos_threshold": rng.uniform(2, 8),
        "runtime_cv": rng.choice([0, 0, 0.4]),
    }


def import_site_until(swf_path, cutoff_s, output_directory, extend_time_limits):
    """Import a site from the jobs of a Standard Workload Format log that end before `cutoff_s`.

    The site refers to files in `output_directory`, which must exist while the site is in use.
    """
    lines = swf_path.read_text().splitlines(keepends=True)
    truncated_path = Path(output_directory, "truncated.swf")
    truncated_path.write_text(
        "".join(line for line in lines if line.startswith(";") or _ends_before(line, cutoff_s))
    )
    result = flexhall.import_site(
        truncated_path,
        out=Path(output_directory, "site.toml"),
        extend_time_limits=extend_time_limits,
    )
    return result.site


def _ends_before(swf_line, cutoff_s):
    fields = swf_line.split()
    if not fields:
        return False
    submit_s, wait_s, run_s = map(float, fields[1:4])
    return submit_s + wait_s + run_s < cutoff_s
