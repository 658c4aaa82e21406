"""Whole studies. The tests of the twin are in this file too, because they share its site."""

import json
import re
import shutil
from dataclasses import replace
from itertools import cycle

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster
from support.synthetic_plant import FALLBACK, generate_log, make_site

import flexhall
from flexhall import Campaign, InputError
from flexhall.config import MODELS, format_site_file
from flexhall.cooling.study.twin import train_twin

RANGES = dict.fromkeys("abcde", (-1, 2))
SMALL_STUDY = {"preset": "quick", "models": ["gp"], "iterations": 4, "trials": 2}
TWIN_CONTEXT = np.array([500.0, 12])


def evaluate_quadratic(setpoints):
    return sum((value - 0.2) ** 2 for value in setpoints.values()) - 1


class CountingObjective:
    def __init__(self):
        self.calls = []

    def __call__(self, setpoints):
        self.calls.append(setpoints)
        return evaluate_quadratic(setpoints)


def interrupt_after_half(description, completed_share):
    if completed_share > 0.5:
        raise KeyboardInterrupt


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Campaign(make_site(tmp_path_factory.mktemp("hall") / "site.db")) as campaign:
        campaign.ingest(generate_log())
    return campaign.site


@pytest.fixture(scope="module")
def log(site):
    with Campaign(site) as campaign:
        return campaign.read_log()


@pytest.fixture(scope="module")
def twin_and_holdout(site, log):
    return train_twin(site.cooling, log, TWIN_CONTEXT)


@pytest.fixture(scope="module")
def resumed_study(tmp_path_factory):
    """An interrupted and resumed study: its result, its directory and the calls on resuming."""
    output_directory = tmp_path_factory.mktemp("study")
    with pytest.raises(KeyboardInterrupt):
        flexhall.study(
            RANGES,
            output_directory,
            objective=CountingObjective(),
            threads=1,
            progress=interrupt_after_half,
            **SMALL_STUDY,
        )
    objective = CountingObjective()
    result = flexhall.study(RANGES, output_directory, objective=objective, **SMALL_STUDY)
    return result, output_directory, objective.calls


# The acquisitions alternate, since each pair of a model and an acquisition compiles separately.
@pytest.mark.parametrize(("model", "acquisition"), list(zip(MODELS[1:], cycle(["ucb", "ei"]))))
def test_model_beats_random_search(model, acquisition):
    options = SMALL_STUDY | {"models": [model], "acquisitions": [acquisition], "iterations": 12}
    (method,) = flexhall.study(RANGES, objective=evaluate_quadratic, initial=20, **options).methods
    random_search_mean = 5 * (9 / 12 + 0.3**2) - 1  # the objective's mean over the ranges
    assert method.mean_value.expected < 0.85 * random_search_mean
    best_value = evaluate_quadratic(method.best_setpoints)
    assert best_value <= method.best.expected <= method.curve[0].expected


def test_twin_matches_true_power(twin_and_holdout):
    twin, _ = twin_and_holdout
    true_power_kw = 109.8  # from the formula in `simulate_readings`
    assert twin(FALLBACK) == pytest.approx(true_power_kw, rel=0.02)


def test_twin_is_independent_of_holdout_rows(site, log, twin_and_holdout):
    twin, holdout_log = twin_and_holdout
    assert len(holdout_log) == 192
    is_holdout = np.isin(log.times_s, holdout_log.times_s)
    altered_power = log.columns["power_kw"] * np.where(is_holdout, 2, 1)
    altered_log = replace(log, columns=log.columns | {"power_kw": altered_power})
    altered_twin, _ = train_twin(site.cooling, altered_log, TWIN_CONTEXT)
    assert altered_twin(FALLBACK) == twin(FALLBACK)


def test_resumed_study_executes_only_missing_runs(resumed_study):
    _, _, calls = resumed_study
    assert len(calls) == 2 * 14  # two of the four runs, each of 10 + 4 points


def test_study_on_dask_matches_resumed_local_study(resumed_study):
    local_study, _, _ = resumed_study
    with LocalCluster(
        n_workers=1, processes=False, host="127.0.0.1", protocol="tcp", dashboard_address=None
    ) as cluster:
        dask_study = flexhall.study(
            RANGES, objective=evaluate_quadratic, scheduler=cluster.scheduler_address, **SMALL_STUDY
        )
    expected_curves = [method.curve for method in local_study.methods]
    assert [method.curve for method in dask_study.methods] == expected_curves


def test_study_rejects_directory_of_different_objective(resumed_study):
    _, output_directory, _ = resumed_study
    with pytest.raises(InputError, match=r"plan\.json"):
        flexhall.study(RANGES, output_directory, objective=evaluate_quadratic, **SMALL_STUDY)


def test_study_command_writes_json_results_and_report(run_cli, site, tmp_path):
    shutil.copy(site.cooling.database, tmp_path)
    (tmp_path / "site.toml").write_text(format_site_file(site))
    options = "--preset quick --model dmkl --model gp --iterations 4 --trials 2"
    result = json.loads(run_cli(f"cooling study site.toml {options} --report study.html --json"))
    assert result["twin_error_share"] < 0.015
    assert result["logged_ranges"]["pumps"] == [3, 5]
    assert "the logged range of supply_c" in result["notes"][1]
    assert len(pd.read_csv("study-quick/results.csv")) == 4
    assert (tmp_path / "study.html").read_text(encoding="utf-8").count("<svg") == 6


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        pytest.param({"models": ["dmlk"]}, "in models; did you mean 'dmkl'", id="unknown_model"),
        pytest.param({"acquisitions": []}, "acquisitions must not be empty", id="no_acquisition"),
        pytest.param({"preset": "quik"}, "in preset; did you mean 'quick'", id="unknown_preset"),
        pytest.param({"initial": 2}, "initial must be in [3, 999], got 2", id="initial"),
        pytest.param({"iterations": 0}, "iterations must be in [1, 997], got 0", id="iterations"),
        pytest.param({"initial": 997}, "must be at most 1000, got 997 + 4", id="total_points"),
        pytest.param({"trials": 1}, "trials must be in [2, 1000], got 1", id="trials"),
        pytest.param({"seed": -1}, "seed must be at least 0, got -1", id="seed"),
        pytest.param({"objective": lambda _: np.nan}, "finite number, got nan", id="nan_objective"),
        pytest.param({"objective": None}, "a twin needs a log", id="twin_without_log"),
    ],
)
def test_study_rejects_invalid_option(options, expected_message):
    with pytest.raises(InputError, match=re.escape(expected_message)):
        flexhall.study(RANGES, **{"objective": evaluate_quadratic} | SMALL_STUDY | options)
