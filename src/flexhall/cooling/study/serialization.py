"""The files in a study's output directory.

Their keys are a stored format, and must not change. These differ from the names in the code:

    plan.json   log         Hash of the log's inputs and targets
                initial     Number of random points in each run
                effort      Share of their training steps that the neural models run
                max_move    A setpoint's move limit
                gang        A setpoint's group
    run files   settings    The evaluated points, one row each
    slice.json  places      The setpoint's value at each point of the slice
                seen        Indices of the points that a step's model is fitted to
                band        Three rows: the mean, and the low and high end of its 95% interval
                ei          Expected improvement at each point
"""

import hashlib
from typing import Any

import numpy as np
import pandas as pd

from flexhall.config import Setpoint
from flexhall.cooling.advisor.advice import serialize_estimate
from flexhall.cooling.study.objective_slice import ObjectiveSlice
from flexhall.cooling.study.problem import Objective, StudyProblem
from flexhall.cooling.study.results import MethodResult
from flexhall.cooling.study.runs import RunResult
from flexhall.cooling.study.twin import Twin
from flexhall.utils.arrays import FloatArray
from flexhall.utils.text import escape_spreadsheet_formula

FORMAT_VERSION = 1
SLICE_FILE_NAME = "slice.json"
RESULTS_FILE_NAME = "results.csv"


def format_run_file_name(model: str, acquisition: str, trial_index: int) -> str:
    return f"{model}_{acquisition}_{trial_index}.json"


def serialize_plan(problem: StudyProblem, logged_inputs: FloatArray) -> dict[str, Any]:
    """Return the content of plan.json: everything that determines the result of a run.

    It omits the models, the acquisitions and the number of trials, so more can be added later.
    """
    reference_targets = problem.log_summary.reference_observations.targets
    return {
        "format_version": FORMAT_VERSION,
        "setpoints": [_serialize_setpoint(setpoint) for setpoint in problem.cooling.setpoints],
        "context": problem.context.tolist(),
        "objective": _get_objective_name(problem.objective),
        "log": hashlib.sha256(logged_inputs.tobytes() + reference_targets.tobytes()).hexdigest(),
        "initial": problem.protocol.initial_count,
        "iterations": problem.protocol.iteration_count,
        "effort": problem.protocol.training_step_share,
        "seed": problem.protocol.seed,
    }


def serialize_run(run: RunResult) -> dict[str, Any]:
    return {
        "settings": run.points.tolist(),
        "values": run.values.tolist(),
        "seconds": run.duration_s,
    }


def deserialize_run(content: dict[str, Any]) -> RunResult:
    return RunResult(
        points=np.array(content["settings"]),
        values=np.array(content["values"]),
        duration_s=content["seconds"],
    )


def serialize_slice(objective_slice: ObjectiveSlice) -> dict[str, Any]:
    """Return the content of slice.json, which is also `Study.slice`."""
    return {
        "setpoint": objective_slice.setpoint_name,
        "places": objective_slice.positions.tolist(),
        "values": objective_slice.values.tolist(),
        "steps": [
            {
                "seen": step.observed_indices,
                "band": np.array([step.mean, step.interval_low, step.interval_high]).tolist(),
                "ei": step.expected_improvement.tolist(),
            }
            for step in objective_slice.steps
        ],
    }


def format_results_csv(methods: list[MethodResult]) -> str:
    """Return the text of results.csv. A nested value has a column such as `best.low`."""
    records = [
        {
            "model": method.model,
            "acquisition": method.acquisition,
            "outside_share": method.outside_share,
            "seconds_per_step": method.seconds_per_step,
            "best": serialize_estimate(method.best),
            "mean_value": serialize_estimate(method.mean_value),
            "best_setpoints": method.best_setpoints,
        }
        for method in methods
    ]
    return pd.json_normalize(records).rename(columns=escape_spreadsheet_formula).to_csv(index=False)


def _serialize_setpoint(setpoint: Setpoint) -> dict[str, Any]:
    fields = {
        "name": setpoint.name,
        "low": setpoint.low,
        "high": setpoint.high,
        "fallback": setpoint.fallback,
        "step": setpoint.step,
        "max_move": setpoint.max_move,
        "gang": setpoint.gang,
    }
    return {key: value for key, value in fields.items() if value is not None}


def _get_objective_name(objective: Objective) -> str:
    if isinstance(objective, Twin):
        return "Twin"  # a literal, because stored plans must match if the class is renamed
    return getattr(objective, "__qualname__", type(objective).__name__)
