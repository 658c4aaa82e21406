"""Runs of the cohort engine on explicitly listed arrivals."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from flexhall.bidding.simulation.chunks import build_chunk
from flexhall.bidding.simulation.cohort_engine.results import ChunkResult
from flexhall.bidding.simulation.cohort_engine.simulation import Simulation, create_simulation
from flexhall.bidding.workload.job_types import COHORT, build_workload
from flexhall.bidding.workload.state import State

NO_ARRIVALS = np.zeros(0, COHORT)


class ScriptedRun(NamedTuple):
    results: list[ChunkResult]
    started_cohorts: np.ndarray
    simulation: Simulation


def make_cohort(arrival_s, work=1, type_index=0, count=1):
    """Return a `COHORT` array of length 1."""
    time_limit_s = math.inf
    return np.array([(arrival_s, work, type_index, time_limit_s, count)], COHORT)


def simulate_arrivals(site, bid, signal, arrivals, split_ticks=(), state=None):
    """Simulate `arrivals`, starting a new chunk at each of `split_ticks`. Count every job."""
    workload = build_workload(site)
    simulation = create_simulation(
        site, workload, signal.period_s, state or State(), arrival_window=(-math.inf, math.inf)
    )
    arrival_ticks = arrivals["arrival_s"] / signal.period_s
    results = []
    for start, stop in pairwise([0, *split_ticks, len(signal.values)]):
        chunk_arrivals = arrivals[(start <= arrival_ticks) & (arrival_ticks < stop)]
        chunk = build_chunk(workload, signal.values[start:stop], chunk_arrivals)
        results.append(simulation.run_chunk(bid, chunk, detailed=True))
    ended_cohorts = [result.detail.ended_cohorts for result in results]
    started_cohorts = np.concatenate([*ended_cohorts, simulation.get_unfinished_jobs().running])
    return ScriptedRun(results, started_cohorts, simulation)
