from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from support.diagnostics import get_codes
from support.factories import make_downsampled_signal, make_site

import flexhall
from flexhall import Bid
from flexhall.bidding.evaluation.constraints import (
    PERFORMANCE_SCORE,
    evaluate_constraints,
    measure_backlog,
)
from flexhall.bidding.evaluation.metrics import MetricsTable
from flexhall.bidding.markets import build_contract
from flexhall.bidding.workload.job_types import build_workload


def make_hourly_metrics(scores):
    columns = {field.name: np.zeros(len(scores)) for field in fields(MetricsTable)}
    columns["counted_jobs"] = columns["late_jobs"] = np.zeros((len(scores), 1))
    columns["hours"] = np.ones(len(scores))
    columns["scored_hours"] = np.isfinite(scores).astype(float)
    columns["score_hours"] = np.nan_to_num(scores)
    return MetricsTable(**columns)


def test_score_constraint_matches_pandas_rolling_mean_of_scored_hours():
    scores = np.random.default_rng(0).uniform(0.5, 1, 400)
    scores[::7] = np.nan
    site = make_site(market={"program": "pjm-2024"})
    metrics = make_hourly_metrics(scores)
    contract = build_contract(site, build_workload(site))

    constraints = evaluate_constraints(site, contract, metrics, [0.1], measure_backlog(metrics))

    (score,) = (result for result in constraints if result.name == PERFORMANCE_SCORE)
    assert 1 - score.value == pytest.approx(pd.Series(scores).dropna().rolling(100).mean().min())
    assert score.limit == 0.25


@pytest.mark.parametrize(
    ("market", "bid", "expected_code"),
    [
        ({"rules": {"step_kw": 2}}, Bid(17, 1), "reserve_size"),
        ({"peak_kw": 19}, Bid(20, 0), "peak_power"),
        ({"program": "pjm-2024", "aggregator_share": 0}, Bid(60, 30), "performance_score"),
        ({}, Bid(60, 30), "tracking"),
        ({}, Bid(9, 0), "lateness"),
        ({"program": "emergency"}, Bid(6, 0), "program_limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_reason_code_names_violated_constraint(market, bid, expected_code):
    outcome = flexhall.simulate(make_site(market=market), bid, make_downsampled_signal(25))

    assert not outcome.feasible
    assert expected_code in get_codes(outcome.reasons)
