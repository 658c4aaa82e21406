"""Plan a study, execute the runs that its output directory lacks, and collect the results."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from flexhall.config import MODELS, CoolingConfig, Site, validate_section
from flexhall.cooling.advisor.log_summary import build_log_summary
from flexhall.cooling.campaign import Campaign
from flexhall.cooling.data.cleaning import clean_readings
from flexhall.cooling.data.observations import select_settled_observations
from flexhall.cooling.data.point_resolver import PointResolver
from flexhall.cooling.data.readings import ReadingTable
from flexhall.cooling.data.validation import parse_query
from flexhall.cooling.study.objective_slice import compute_objective_slice
from flexhall.cooling.study.problem import Objective, StudyProblem
from flexhall.cooling.study.protocol import (
    ACQUISITIONS,
    StudyProtocol,
    resolve_protocol,
    validate_choices,
)
from flexhall.cooling.study.results import MethodResult, Study, summarize_runs
from flexhall.cooling.study.runs import run_optimization
from flexhall.cooling.study.serialization import (
    RESULTS_FILE_NAME,
    SLICE_FILE_NAME,
    deserialize_run,
    format_results_csv,
    format_run_file_name,
    serialize_plan,
    serialize_run,
    serialize_slice,
)
from flexhall.cooling.study.twin import Twin, train_twin
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.optimize.models.registry import MODEL_FITTERS
from flexhall.utils.arrays import FloatArray, label_values
from flexhall.utils.batch import run_batch
from flexhall.utils.files import PathLike
from flexhall.utils.output_kinds import STUDY_RESULTS
from flexhall.utils.outputs import validate_outputs, write_output
from flexhall.utils.parallel import resolve_thread_count
from flexhall.utils.progress import ProgressCallback, ignore_progress
from flexhall.utils.temporary_directories import open_temporary_directory
from flexhall.utils.text import format_list

_Ranges: TypeAlias = dict[str, tuple[float, float]]
_SiteOrRanges: TypeAlias = Site | PathLike | Mapping[str, tuple[float, float]]
_Task: TypeAlias = Callable[[StudyProblem], dict[str, Any]]  # returns the content of one file

_LOGGED_RANGE_QUANTILES = (0.01, 0.99)


class _Method(NamedTuple):
    model: str
    acquisition: str


def study(
    site: Site | PathLike | Mapping[str, tuple[float, float]],
    folder: PathLike | None = None,
    *,
    objective: Objective | None = None,
    context: Mapping[str, float] | None = None,
    preset: str = "paper",
    models: Sequence[str] = MODELS,
    acquisitions: Sequence[str] = tuple(ACQUISITIONS),
    initial: int | None = None,
    iterations: int | None = None,
    trials: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
) -> Study:
    """Compare models by minimizing a twin of the site's plant, or any function of the setpoints.

    This is the protocol of section IV of the DMKL paper. Every model runs with every acquisition
    function, from the same random points and over the whole range. Limits are ignored, so the
    resulting setpoints must not be applied to a plant.

    Args:
        site: A site, or the path of its file. With an `objective`, it may instead map the name of
            each input to its (low, high) range.
        folder: Output directory for plan.json, results.csv and a file for each finished run. A
            second call with it resumes the study, or adds models or trials. It identifies an
            objective only by name, so use a new directory when the function changes.
        objective: The function to minimize, which takes the setpoints by name. The default is a
            twin: a network trained on every other day of the log.
        context: Values at which to hold context variables. The default is their median in the log.
        preset: "paper" (20 random points, 100 iterations, 5 trials), or "quick" (10, 20 and 3, with
            a twentieth of the neural models' training).
        models: Names of built-in models, or of models registered with `cooling_model`.
        acquisitions: Any of "ei" (expected improvement) and "ucb" (upper confidence bound).
        initial: Number of random points in each run, at least 3. Overrides the preset.
        iterations: Number of points that the model then selects, at least 1. Overrides the preset.
            A run may have 1,000 points in all.
        trials: Number of runs of each method, from 2 to 1,000. Overrides the preset.
        seed: Non-negative seed of the random points and of the search.
        threads: Number of runs to execute at once. The default is one for each core.
        scheduler: Address of a Dask scheduler on which to execute the runs instead.
        progress: Called with a description of the work, and the share of it that is complete.

    Returns:
        The result of each method, the best first.

    Raises:
        InputError: If an option is invalid, the log is insufficient for a twin, the objective
            returns a non-finite value, or `folder` holds a different study.
    """
    validate_choices("models", models, MODEL_FITTERS)
    validate_choices("acquisitions", acquisitions, ACQUISITIONS)
    protocol = resolve_protocol(
        preset, initial=initial, iterations=iterations, trials=trials, seed=seed
    )
    results_path = Path(folder, RESULTS_FILE_NAME) if folder else None
    validate_outputs([(results_path, STUDY_RESULTS)])

    problem, logged_inputs = _build_problem(site, objective, context or {}, protocol)
    methods = [_Method(*pair) for pair in dict.fromkeys(product(models, acquisitions))]
    tasks = _create_tasks(methods, protocol.trial_count)
    with open_temporary_directory() as temporary_directory:
        output_directory = Path(folder or temporary_directory)
        run_batch(
            output_directory,
            serialize_plan(problem, logged_inputs),
            partial(_execute_task, problem),
            tasks,
            threads=resolve_thread_count(threads),
            scheduler=scheduler,
            report_progress=partial(progress or ignore_progress, "Running the study"),
        )
        file_contents = {name: json.loads((output_directory / name).read_bytes()) for name in tasks}

    logged_ranges = _compute_logged_ranges(problem.cooling, logged_inputs)
    results = _rank_methods(problem, methods, file_contents, logged_ranges)
    if results_path:
        write_output(results_path, STUDY_RESULTS, format_results_csv(results))
    twin = problem.objective if isinstance(problem.objective, Twin) else None
    return Study(
        initial=protocol.initial_count,
        iterations=protocol.iteration_count,
        trials=protocol.trial_count,
        seed=seed,
        context=label_values(problem.cooling.context, problem.context),
        twin_error_share=twin.error_share if twin else None,
        logged_ranges=logged_ranges,
        methods=results,
        slice=file_contents[SLICE_FILE_NAME],
        notes=_list_twin_notes(results[0], logged_ranges) if twin else [],
    )


def _build_problem(
    site: _SiteOrRanges,
    objective: Objective | None,
    requested_context: Mapping[str, float],
    protocol: StudyProtocol,
) -> tuple[StudyProblem, FloatArray]:
    """Return the problem, with a twin as its default objective, and the log's settled inputs."""
    cooling, log = _load_unconstrained_plant(site)
    logged_inputs = select_settled_observations(cooling, clean_readings(cooling, log)).inputs
    context = _resolve_context(cooling, logged_inputs, requested_context)
    if objective is None:
        objective, log = train_twin(cooling, log, context)
    log_summary = build_log_summary(cooling, log, clean_readings(cooling, log))
    return StudyProblem(cooling, objective, log_summary, context, protocol), logged_inputs


def _load_unconstrained_plant(site: _SiteOrRanges) -> tuple[CoolingConfig, ReadingTable]:
    """Return the cooling configuration without its limits and unit rules, and the log."""
    if isinstance(site, Mapping):
        setpoints = [
            {"name": name, "low": low, "high": high, "fallback": (low + high) / 2}
            for name, (low, high) in site.items()
        ]
        cooling = validate_section(
            CoolingConfig, {"power": "the objective", "setpoints": setpoints}, "the ranges"
        )
        log = ReadingTable(np.zeros(0), {})
    else:
        with Campaign(site) as campaign:
            cooling = campaign.site.require_cooling()
            log = campaign.read_log()
    if not cooling.setpoints:
        raise InputError(
            "a study needs at least one setpoint, got none; "
            "add [[cooling.setpoints]] to the site file"
        )
    return cooling.model_copy(update={"limits": [], "units": None}), log


def _resolve_context(
    cooling: CoolingConfig, logged_inputs: FloatArray, requested_context: Mapping[str, float]
) -> FloatArray:
    """Complete the requested context with the log's medians."""
    medians = {}
    if len(logged_inputs):
        logged_contexts = logged_inputs[:, len(cooling.setpoints) :]
        medians = dict(zip(cooling.context, np.median(logged_contexts, axis=0), strict=True))
    values = parse_query(
        cooling, PointResolver(cooling), medians | dict(requested_context), current=None
    )
    return np.array([values[name] for name in cooling.context])


def _compute_logged_ranges(cooling: CoolingConfig, logged_inputs: FloatArray) -> _Ranges:
    if not len(logged_inputs):
        return {}
    setpoints = logged_inputs[:, : len(cooling.setpoints)]
    lows, highs = np.quantile(setpoints, _LOGGED_RANGE_QUANTILES, axis=0, method="nearest").tolist()
    return dict(zip(cooling.setpoint_names, zip(lows, highs, strict=True), strict=True))


def _create_tasks(methods: list[_Method], trial_count: int) -> dict[str, _Task]:
    """Map the name of each output file to the task that computes its content."""
    tasks: dict[str, _Task] = {SLICE_FILE_NAME: _compute_slice_content}
    for trial_index, method in product(range(trial_count), methods):
        file_name = format_run_file_name(method.model, method.acquisition, trial_index)
        tasks[file_name] = partial(_compute_run_content, method, trial_index)
    return tasks


def _compute_slice_content(problem: StudyProblem) -> dict[str, Any]:
    return serialize_slice(compute_objective_slice(problem))


def _compute_run_content(
    method: _Method, trial_index: int, problem: StudyProblem
) -> dict[str, Any]:
    return serialize_run(run_optimization(problem, method.model, method.acquisition, trial_index))


def _execute_task(problem: StudyProblem, task: _Task) -> bytes:
    return json.dumps(task(problem)).encode()


def _rank_methods(
    problem: StudyProblem,
    methods: list[_Method],
    file_contents: dict[str, Any],
    logged_ranges: _Ranges,
) -> list[MethodResult]:
    results = []
    for model, acquisition in methods:
        runs = [
            deserialize_run(file_contents[format_run_file_name(model, acquisition, trial_index)])
            for trial_index in range(problem.protocol.trial_count)
        ]
        results.append(summarize_runs(problem, model, acquisition, runs, logged_ranges))
    return sorted(results, key=lambda result: result.best.expected)


def _list_twin_notes(best_method: MethodResult, logged_ranges: _Ranges) -> list[str]:
    notes: list[str] = [
        Diagnostic(
            "limits_ignored",
            "A study ignores the limits, as the DMKL paper does. Do not apply its setpoints.",
        )
    ]
    extrapolated_names = tuple(
        name
        for name, (low, high) in logged_ranges.items()
        if not low <= best_method.best_setpoints[name] <= high
    )
    if extrapolated_names:
        notes.append(
            Diagnostic(
                "twin_extrapolated",
                "The best setpoints found leave the logged range of "
                f"{format_list(extrapolated_names, 12)}. The twin extrapolates there, so its value "
                "ranks the methods and does not predict a saving.",
                setpoints=extrapolated_names,
            )
        )
    return notes
