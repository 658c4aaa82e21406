"""The study's serializers against the saved files of format version 1."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from flexhall.config import CoolingConfig
from flexhall.cooling.advisor.log_summary import build_log_summary
from flexhall.cooling.data.cleaning import clean_readings
from flexhall.cooling.data.readings import ReadingTable
from flexhall.cooling.study.objective_slice import ObjectiveSlice, SliceStep
from flexhall.cooling.study.problem import StudyProblem
from flexhall.cooling.study.protocol import resolve_protocol
from flexhall.cooling.study.results import summarize_runs
from flexhall.cooling.study.serialization import (
    deserialize_run,
    format_results_csv,
    format_run_file_name,
    serialize_plan,
    serialize_run,
    serialize_slice,
)
from flexhall.cooling.study.twin import Twin
from flexhall.optimize.models.mean_network import create_zero_network

SAVED_DIRECTORY = Path(__file__).parents[2] / "saved/study-1"
NO_LOGGED_INPUTS = np.zeros((0, 1))


def read_saved_json(file_name):
    return json.loads((SAVED_DIRECTORY / file_name).read_text())


@pytest.fixture
def problem():
    """The problem of the saved study, of whose objective only the name is stored."""

    def evaluate_quadratic(setpoints):
        return (setpoints["x"] - 1) ** 2

    evaluate_quadratic.__qualname__ = "bowl"
    setpoint = {"name": "x", "low": -2, "high": 2, "fallback": 0}
    cooling = CoolingConfig(power="power_kw", setpoints=[setpoint])
    log = ReadingTable(np.zeros(0), {})
    return StudyProblem(
        cooling=cooling,
        objective=evaluate_quadratic,
        log_summary=build_log_summary(cooling, log, clean_readings(cooling, log)),
        context=np.zeros(0),
        protocol=resolve_protocol("quick", initial=3, iterations=1, trials=2, seed=0),
    )


def test_serialize_plan_matches_saved_file(problem):
    plan = serialize_plan(problem, NO_LOGGED_INPUTS)
    assert json.dumps(plan) == json.dumps(read_saved_json("plan.json"))


def test_serialize_plan_names_default_objective_twin(problem):
    twin = Twin(["x"], create_zero_network(1), problem.context, error_share=0)
    assert serialize_plan(replace(problem, objective=twin), NO_LOGGED_INPUTS)["objective"] == "Twin"


def test_serialize_plan_writes_paper_effort_as_integer(problem):
    protocol = resolve_protocol("paper", initial=None, iterations=None, trials=None, seed=0)
    plan = serialize_plan(replace(problem, protocol=protocol), NO_LOGGED_INPUTS)
    assert json.dumps(plan["effort"]) == "1"


def test_run_round_trip_matches_saved_file():
    saved = read_saved_json(format_run_file_name("gp", "ei", trial_index=0))
    assert serialize_run(deserialize_run(saved)) == saved


def test_serialize_slice_matches_saved_file():
    saved = read_saved_json("slice.json")
    steps = [
        SliceStep(step["seen"], *np.array(step["band"]), np.array(step["ei"]))
        for step in saved["steps"]
    ]
    objective_slice = ObjectiveSlice(
        "x", np.array(saved["places"]), np.array(saved["values"]), steps
    )
    assert serialize_slice(objective_slice) == saved


def test_format_results_csv_matches_saved_file(problem):
    runs = [deserialize_run(read_saved_json(f"gp_ei_{index}.json")) for index in range(2)]
    method = summarize_runs(problem, "gp", "ei", runs, logged_ranges={})
    header, row = format_results_csv([method]).splitlines()
    saved_header, saved_row = (SAVED_DIRECTORY / "results.csv").read_text().splitlines()
    assert header == saved_header
    assert row.split(",")[:3] == saved_row.split(",")[:3]
    np.testing.assert_allclose(
        np.array(row.split(",")[3:], float), np.array(saved_row.split(",")[3:], float)
    )
