"""Factories for small sites, signals and bids."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from flexhall import Bid, Signal, Site, synthetic_signal

UNCAPPED_BID = Bid(power_kw=1e6, reserve_kw=0, theta=1)
RANDOM_CASE_TICK_COUNT = 900


def make_job_type(**overrides):
    """Return one `[[job_types]]` table as a dict."""
    defaults = {
        "name": "job",
        "nodes": 1,
        "min_power_w": 200,
        "max_power_w": 400,
        "min_runtime_s": 100,
        "max_runtime_s": 150,
        "qos_threshold": 4,
    }
    return defaults | overrides


def make_site(*job_types, market=None, meter=None, **cluster_overrides):
    """Return a site of 50 servers, by default with the single job type `make_job_type()`."""
    return Site(
        cluster={"servers": 50, "idle_power_w": 100, "utilization": 0.7} | cluster_overrides,
        job_types=list(job_types) or [make_job_type()],
        market=market or {},
        meter=meter or {},
    )


def make_constant_signal(value=0.0, hours=1, period_s=2):
    return Signal(np.full(round(hours * 3600 / period_s), value), period_s)


def make_downsampled_signal(hours=168, seed=0):
    """Return the synthetic signal with a period of 10 s, which simulates five times as fast."""
    return Signal(synthetic_signal(hours, seed).values[::5], 10)


class RandomCase(NamedTuple):
    site: Site
    bid: Bid
    signal: Signal


def make_random_case(seed, policy):
    """Return a random combination of the simulator's features for Poisson workloads."""
    rng = np.random.default_rng(seed)
    servers = int(rng.integers(8, 60))
    job_types = [
        _sample_job_type(rng, name=f"type{type_index}", with_speed_points=seed % 3 == 0)
        for type_index in range(rng.integers(1, 5))
    ]
    site = make_site(
        *job_types,
        servers=servers,
        utilization=rng.uniform(0.3, 0.95),
        standby_power_w=rng.choice([None, rng.uniform(200, 400)]),
        response_delay_s=rng.choice([0, 2, 7]),
    )
    power_kw = servers * rng.uniform(0.16, 0.36)
    bid = Bid(
        power_kw=power_kw,
        reserve_kw=power_kw * rng.choice([0, rng.uniform(0.05, 0.4)], p=[0.2, 0.8]),
        policy=policy,
        theta=rng.uniform(),
        weights={job_type["name"]: rng.uniform(0.05, 1) for job_type in job_types},
    )
    phase = np.cumsum(rng.uniform(0, 0.1, RANDOM_CASE_TICK_COUNT))
    signal = Signal(np.clip(1.2 * np.sin(phase), -1, 1), float(rng.choice([2, 4])))
    return RandomCase(site, bid, signal)


def _sample_job_type(rng, name, with_speed_points):
    min_runtime_s = np.exp(rng.uniform(0.5, 5.5))
    min_power_w = rng.uniform(120, 250)
    job_type = make_job_type(
        name=name,
        nodes=int(rng.integers(1, 6)),
        min_power_w=min_power_w,
        max_power_w=min_power_w + rng.choice([0, rng.uniform(20, 400)], p=[0.1, 0.9]),
        min_runtime_s=min_runtime_s,
        max_runtime_s=min_runtime_s * rng.uniform(1, 5),
        qos_threshold=rng.uniform(0.5, 6),
        runtime_cv=rng.choice([0, rng.uniform(0.2, 1.5)]),
        time_limit_s=rng.choice([None, min_runtime_s * rng.uniform(1.1, 4)]),
    )
    if with_speed_points and job_type["max_power_w"] > min_power_w:
        powers_w = np.linspace(min_power_w, job_type["max_power_w"], 4)[1:3]
        speed_shares = np.sort(rng.uniform(min_runtime_s / job_type["max_runtime_s"], 1, 2))
        job_type["speed_points"] = list(zip(powers_w, speed_shares, strict=True))
    return job_type


def corrupt_text(text, data):
    """Replace a few spans of `text` with characters that are significant to parsers.

    `data` is the value of Hypothesis's `st.data()` strategy.
    """
    replacements = st.text('019.,;:-/"\n\te%T |[]{}$', max_size=3)
    for _ in range(data.draw(st.integers(1, 4))):
        start = data.draw(st.integers(0, len(text)))
        stop = start + data.draw(st.integers(0, 30))
        text = text[:start] + data.draw(replacements) + text[stop:]
    return text
