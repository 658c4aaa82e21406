"""The sampler of each preset, which draws a search problem and the bids to simulate for it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.random import Generator

from flexhall.bidding.bids import Bid
from flexhall.bidding.search.baselines.aqa import generate_aqa_iterates
from flexhall.bidding.search.candidate_evaluation import CandidateEvaluation
from flexhall.bidding.search.optimizers.condor import run_gradient_descent
from flexhall.bidding.search.problem import SearchProblem
from flexhall.bidding.search.signal_split import TRAINING_HOURS
from flexhall.bidding.search_space import normalize_weights
from flexhall.bidding.surrogate.model import Model
from flexhall.bidding.surrogate.site_features import POLICIES
from flexhall.bidding.surrogate_training.bid_sampling import (
    generate_boundary_walk,
    sample_point_at_capacity,
)
from flexhall.bidding.surrogate_training.random_sites import (
    perturb_signal,
    perturb_site,
    sample_paper_site,
    sample_signal,
    sample_site,
)
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.timeseries.synthetic_signal import synthetic_signal
from flexhall.config import Site

_POLICY_PROBABILITIES = 0.42, 0.48, 0.1  # in the order of `POLICIES`
_WALK_LENGTH = 7
_PAPER_RANDOM_BID_COUNT = 32
_PAPER_ITERATE_COUNT = 32


@dataclass(frozen=True)
class BoundarySampler:
    """The default preset: one random bid, then a random walk along the feasibility boundary."""

    base_site: Site | None  # perturbed for each problem; None selects random sites
    base_signal: Signal | None  # perturbed for each problem; None selects random signals
    guide: Model | None  # each walk starts at this model's optimal bid, or else at a random bid

    def sample_problem(self, rng: Generator) -> SearchProblem:
        site = perturb_site(self.base_site, rng) if self.base_site else sample_site(rng)
        signal = perturb_signal(self.base_signal, rng) if self.base_signal else sample_signal(rng)
        policy = str(rng.choice(POLICIES, p=_POLICY_PROBABILITIES))
        seed = int(rng.integers(2**32))
        return SearchProblem(site, signal, policy, seed, surrogate=self.guide)

    def simulate_bids(
        self, problem: SearchProblem, rng: Generator
    ) -> Iterator[CandidateEvaluation]:
        no_reserve_probability = 0.2 if problem.policy == "deadline" else 0.06
        with_reserve = rng.random() > no_reserve_probability
        capacity = rng.lognormal(0.07, 0.12)
        random_point = sample_point_at_capacity(problem, with_reserve, capacity, rng)
        yield problem.evaluate_candidate(problem.space.decode_point(random_point))

        if self.guide:
            initial_point = run_gradient_descent(problem, with_reserve).point
            step_size = rng.uniform(0.02, 0.08)
        else:
            capacity = rng.uniform(1, 1.12)
            initial_point = sample_point_at_capacity(problem, with_reserve, capacity, rng)
            step_size = 0.15
        walk = generate_boundary_walk(problem, initial_point, step_size, rng)
        yield from islice(walk, _WALK_LENGTH)


class PaperSampler:
    """Section 2.4 of the CONDOR paper: random bids from its ranges, then iterates of AQA."""

    def sample_problem(self, rng: Generator) -> SearchProblem:
        site = sample_paper_site(rng)
        seed = int(rng.integers(2**32))
        problem = SearchProblem(site, synthetic_signal(TRAINING_HOURS, seed), "aqa", seed)
        problem.training_hours = max(24, problem.workload.min_run_hours)
        return problem

    def simulate_bids(
        self, problem: SearchProblem, rng: Generator
    ) -> Iterator[CandidateEvaluation]:
        for _ in range(_PAPER_RANDOM_BID_COUNT):
            yield problem.evaluate_candidate(_sample_paper_bid(problem.site, rng))
        yield from islice(generate_aqa_iterates(problem), _PAPER_ITERATE_COUNT)


Sampler = BoundarySampler | PaperSampler


def _sample_paper_bid(site: Site, rng: Generator) -> Bid:
    server_count = site.require_cluster().servers
    power_kw = server_count * rng.uniform(0.2, 0.6)
    reserve_kw = server_count * rng.uniform(0, 0.12)
    weights = normalize_weights(site.type_names, np.exp(rng.random(len(site.job_types))))
    return Bid(power_kw=power_kw, reserve_kw=reserve_kw, policy="aqa", weights=weights)
