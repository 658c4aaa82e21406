"""Random sites and regulation signals for the training samples.

The order of the random draws determines the samples for a seed. An interrupted run can only resume
with consistent shards if that order does not change.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.timeseries.synthetic_signal import (
    REGD_CORNER_PERIODS_S,
    generate_band_passed_noise,
)
from flexhall.config import Site, load_site
from flexhall.utils.arrays import FloatArray

_MAX_TYPE_COUNT = 32
_MAX_DEADLINE_S = 8 * 3600  # bounds a simulation, which lasts ten times the longest deadline
_CPU_ABOVE_IDLE_W = 200
_GPU_ABOVE_IDLE_W = 600


class _PowerProfiles(NamedTuple):
    """The response of each job type to a power cap."""

    above_idle_w: FloatArray  # uncapped
    min_power_ratio: FloatArray  # power above idle at the lowest cap, over `above_idle_w`
    max_slowdown: FloatArray  # run time at the lowest cap, over the uncapped run time


def sample_site(rng: Generator) -> Site:
    """Return a site with 1 to 32 CPU or GPU job types on 16 to 100,000 servers."""
    type_count = int(np.clip(round(rng.lognormal(np.log(5), 0.8)), 1, _MAX_TYPE_COUNT))
    if rng.random() < 0.04:
        type_count = int(rng.integers(16, _MAX_TYPE_COUNT + 1))
    server_count = round(_sample_log_uniform(rng, *rng.choice([(16, 100_000), (100, 3000)])))
    utilization = rng.uniform(*rng.choice([(0.2, 0.97), (0.5, 0.95), (0.7, 0.9)]))
    idle_power_w = rng.uniform(40, 300)

    profiles = _sample_power_profiles(rng, type_count)
    mean_free_nodes = server_count * (1 - utilization)
    job_types = _sample_job_types(rng, profiles, idle_power_w, mean_free_nodes)

    mean_above_idle_w = profiles.above_idle_w.mean()
    max_standby_ratio = 2.8 if mean_above_idle_w < _CPU_ABOVE_IDLE_W else 1.3
    standby_power_w = idle_power_w + rng.uniform(0.5, max_standby_ratio) * mean_above_idle_w
    cluster = {
        "servers": server_count,
        "idle_power_w": idle_power_w,
        "utilization": utilization,
        "standby_power_w": standby_power_w if rng.random() < 0.55 else None,
        "response_delay_s": rng.choice([2, 0, 4, 10, 30], p=[0.75, 0.1, 0.07, 0.05, 0.03]),
    }
    return _build_site(cluster, job_types)


def perturb_site(site: Site, rng: Generator) -> Site:
    """Return `site` with its utilization, run times and powers scaled by log-normal factors."""
    cluster = site.require_cluster().model_dump()
    job_types = [job_type.model_dump() for job_type in site.job_types]
    idle_power_w = cluster["idle_power_w"]
    log_std = rng.uniform(0, 0.25)
    cluster["utilization"] = min(cluster["utilization"] * rng.lognormal(0, log_std / 2), 1)
    for job_type in job_types:
        runtime_factor, power_multiplier = rng.lognormal(0, [log_std, log_std / 3])
        for key in "min_runtime_s", "max_runtime_s", "time_limit_s":
            if job_type[key]:
                job_type[key] = max(job_type[key] * runtime_factor, 0.1)
        for key in "min_power_w", "max_power_w":
            job_type[key] = idle_power_w + (job_type[key] - idle_power_w) * power_multiplier
    return _build_site(cluster, job_types).model_copy(update={"market": site.market})


def sample_paper_site(rng: Generator) -> Site:
    """Return a site from section 2.4 of the CONDOR paper.

    Its job mix is one of W3 to W8, with or without the last job type.
    """
    example_site = load_site(f"W{rng.integers(3, 9)}")
    cluster = example_site.require_cluster().model_dump() | {
        "servers": rng.choice([64, 100, 500, 1000]),
        "utilization": rng.choice([0.5, 0.75, 0.8, 0.85, 0.9, 0.95]),
    }
    job_types = example_site.job_types[:-1] if rng.random() < 0.5 else example_site.job_types
    return _build_site(cluster, [job_type.model_dump() for job_type in job_types])


def sample_signal(rng: Generator) -> Signal:
    """Return band-passed noise. Half of the signals resemble RegD; the rest vary in speed."""
    hours = 96 if rng.random() < 0.75 else _sample_log_uniform(rng, 20, 96)
    period_s = rng.choice([1, 2, 4, 6, 10], p=[0.02, 0.3, 0.33, 0.15, 0.2])
    if rng.random() < 0.5:
        corner_periods_s = REGD_CORNER_PERIODS_S * rng.lognormal(0, [0.6, 0.25, 0.25])
        gain = rng.uniform(0.6, 0.95)
    else:
        middle_period_s = _sample_log_uniform(rng, 300, 12_000)
        factors = [_sample_log_uniform(rng, 2, 60), 1, _sample_log_uniform(rng, 0.02, 0.2)]
        corner_periods_s = middle_period_s * np.array(factors)
        gain = rng.uniform(0.2, 1)
    noise = generate_band_passed_noise(hours, period_s, corner_periods_s, rng)
    values = gain * (noise + rng.normal(0, 0.1))
    return Signal(np.clip(values, -1, 1), float(period_s))


def perturb_signal(signal: Signal, rng: Generator) -> Signal:
    """Return `signal` with a random circular shift, gain and offset."""
    values = np.roll(signal.values, rng.integers(len(signal.values)))
    values = values * rng.uniform(0.9, 1.1) + rng.normal(0, 0.03)
    return Signal(np.clip(values, -1, 1), signal.period_s)


def _sample_power_profiles(rng: Generator, type_count: int) -> _PowerProfiles:
    is_gpu = rng.random(type_count) < rng.choice([0, 1, 0.5], p=[0.55, 0.35, 0.1])
    log_std = rng.uniform(0.05, 0.35)
    is_low_power = rng.random(type_count) < 0.2
    cpu_above_idle_w = (
        np.where(is_low_power, rng.uniform(0.15, 0.7, type_count), 1) * _CPU_ABOVE_IDLE_W
    )
    above_idle_w = np.where(is_gpu, _GPU_ABOVE_IDLE_W, cpu_above_idle_w)
    above_idle_w *= rng.lognormal(0, log_std, type_count)

    # The lowest cap is similar for every job, so a low-power job has a narrow cap range.
    lowest_cap_w = np.where(is_gpu, rng.uniform(50, 280), rng.uniform(40, 130))
    lowest_cap_w *= rng.lognormal(0, 0.15, type_count)
    min_power_ratio = np.minimum(lowest_cap_w / above_idle_w, 0.99)

    # Speed is proportional to power ** exponent. Below an exponent of 1, capping saves energy.
    exponent = np.where(is_gpu, rng.uniform(0.35, 1.15), rng.uniform(0.1, 0.7))
    exponent = np.clip(exponent + rng.normal(0, rng.uniform(0.03, 0.25), type_count), 0.02, 1.25)
    return _PowerProfiles(above_idle_w, min_power_ratio, max_slowdown=min_power_ratio**-exponent)


def _sample_job_types(
    rng: Generator, profiles: _PowerProfiles, idle_power_w: float, mean_free_nodes: float
) -> list[dict[str, Any]]:
    type_count = len(profiles.above_idle_w)
    median_runtime_s = _sample_log_uniform(rng, 25, 2500)
    runtimes_s = median_runtime_s * rng.lognormal(0, rng.uniform(0.2, 1.6), type_count)
    runtimes_s = np.clip(runtimes_s, 5, 7200)
    median_qos_threshold = _sample_log_uniform(rng, *rng.choice([(1, 12), (3, 6)]))
    qos_thresholds = median_qos_threshold * rng.lognormal(0, 0.35, type_count)
    qos_thresholds = np.clip(qos_thresholds, 0.5, _MAX_DEADLINE_S / runtimes_s - 1)
    max_nodes = min(rng.choice([1, 4, 8, 8, 64]), max(mean_free_nodes / 3, 1))
    loads = np.ones(type_count) if rng.random() < 0.5 else rng.gamma(2, size=type_count) + 0.2
    allows_variable_runtimes = rng.random() < 0.1
    has_time_limits = rng.random() < 0.08

    job_types = []
    for index, runtime_s in enumerate(runtimes_s):
        nodes = int(_sample_log_uniform(rng, 1, max_nodes + 1))
        runtime_cv = rng.uniform(0.05, 1)
        has_variable_runtime = allows_variable_runtimes and rng.random() < 3 / type_count
        time_limit_s = runtime_s * _sample_log_uniform(rng, 1.1, 8) if has_time_limits else None
        above_idle_w = profiles.above_idle_w[index]
        job_types.append(
            {
                "name": f"type {index + 1}",
                "nodes": nodes,
                "min_power_w": idle_power_w + profiles.min_power_ratio[index] * above_idle_w,
                "max_power_w": idle_power_w + above_idle_w,
                "min_runtime_s": runtime_s,
                "max_runtime_s": runtime_s * profiles.max_slowdown[index],
                "qos_threshold": qos_thresholds[index],
                "load_share": loads[index] / loads.sum(),
                "runtime_cv": runtime_cv if has_variable_runtime else 0.0,
                "time_limit_s": time_limit_s,
            }
        )
    return job_types


def _sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _build_site(cluster: dict[str, Any], job_types: list[dict[str, Any]]) -> Site:
    return Site.model_validate({"cluster": cluster, "job_types": job_types})
