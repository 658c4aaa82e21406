"""The predicted effect of each setpoint, and the predicted cost of keeping the limits."""

from dataclasses import dataclass

import numpy as np

from flexhall.config import CoolingConfig, Setpoint
from flexhall.cooling.advisor.advice import Estimate
from flexhall.cooling.advisor.advice_builder import build_estimate
from flexhall.cooling.advisor.decision import find_cheapest_certified
from flexhall.cooling.advisor.identifiability import IdentifiabilityWarning
from flexhall.cooling.advisor.plant_state import PlantState
from flexhall.cooling.advisor.regions import build_global_region, get_fallback_setpoints
from flexhall.cooling.data.limit_bounds import list_limit_bounds
from flexhall.optimize.candidates import CandidateEvaluator, append_context, list_observed_points
from flexhall.optimize.model_set import CONSTRAINT_COLUMNS, OBJECTIVE_COLUMN, ModelSet
from flexhall.utils.arrays import FloatArray, label_values


@dataclass(frozen=True)
class Effect:
    """The predicted effect of raising one setpoint or gang by one move, near its current value.

    Attributes:
        name: Name of the setpoint or gang.
        start: Its value before the move.
        end: Its value after the move.
        power_share: Relative change in power.
        sensors: Change in the worst sensor, by the label of each limit.
        doubts: Why the log cannot identify this effect: "still" if the setpoint never moved,
            "together" if it moved with another, and "season" if it moved with the month or context.
    """

    name: str
    start: float
    end: float
    power_share: Estimate
    sensors: dict[str, Estimate]
    doubts: list[str]


@dataclass(frozen=True)
class Setting:
    """The predictions at one set of setpoint values.

    Attributes:
        label: "fallback", "cheapest tried" or "cheapest certified". If none is certified, "cheapest
            likely safe" is the cheapest whose 95% intervals keep the limits.
        setpoints: The value of each setpoint.
        power: Expected power.
        sensors: Expected reading of the worst sensor, by the label of each limit.
        certified: Whether it is certified as safe. It never is at a site without limits.
    """

    label: str
    setpoints: dict[str, float]
    power: float
    sensors: dict[str, float]
    certified: bool


def estimate_effects(
    cooling: CoolingConfig,
    model_set: ModelSet,
    state: PlantState,
    warnings: list[IdentifiabilityWarning],
) -> list[Effect]:
    """Predict the effect of each setpoint group, with the others at their current values."""
    center = build_global_region(cooling, state.setpoints).center
    effects = []
    for name, indices in cooling.setpoint_groups.items():
        setpoint = cooling.setpoints[indices[0]]
        move = _compute_largest_move(setpoint)
        start = min(center[indices[0]], setpoint.high - move)
        points = np.tile(center, (2, 1))
        points[:, indices] = [[start], [start + move]]
        power_share, sensor_changes = _predict_changes(cooling, model_set, points, state.context)
        rounded_start, rounded_end = points[:, indices[0]].round(10).tolist()
        effects.append(
            Effect(
                name=name,
                start=rounded_start,
                end=rounded_end,
                power_share=power_share,
                sensors=sensor_changes,
                doubts=_list_group_issues(cooling, indices, warnings),
            )
        )
    return effects


def compare_settings(
    cooling: CoolingConfig, evaluator: CandidateEvaluator, state: PlantState
) -> list[Setting]:
    """Predict the fallback, the cheapest tried setting and, if any, the cheapest certified one."""
    bounds = list_limit_bounds(cooling)
    model_set = evaluator.model_set
    region = build_global_region(cooling, state.setpoints)
    points = [get_fallback_setpoints(cooling), list_observed_points(model_set, region)]
    best = find_cheapest_certified(cooling, state, evaluator) if bounds else None
    candidates = evaluator.evaluate_points(*points, *([] if best is None else [best]))
    index_by_label = {"fallback": 0, "cheapest tried": int(candidates.objective_mean.argmin())}
    if best is not None:
        index_by_label["cheapest certified"] = -1
    elif bounds:
        is_likely_safe = evaluator.mask_likely_safe(candidates)
        if is_likely_safe.any():
            index_by_label["cheapest likely safe"] = candidates.find_best_index(is_likely_safe)
    return [
        Setting(
            label=label,
            setpoints=label_values(cooling.setpoint_names, candidates.points[index]),
            power=float(np.exp(candidates.objective_mean[index])),
            sensors={
                bound.label: float(bound.sign * level)
                for bound, level in zip(bounds, candidates.constraint_means[index], strict=True)
                if np.isfinite(level)
            },
            certified=best is not None and bool(candidates.is_certified[index]),
        )
        for label, index in index_by_label.items()
    ]


def _compute_largest_move(setpoint: Setpoint) -> float:
    move = min(setpoint.move_limit, setpoint.high - setpoint.low)
    if setpoint.step is None:
        return move
    return setpoint.step * int(move / setpoint.step + 1e-9)


def _predict_changes(
    cooling: CoolingConfig, model_set: ModelSet, points: FloatArray, context: FloatArray
) -> tuple[Estimate, dict[str, Estimate]]:
    """Predict the change between two points in power, as a share, and in each worst sensor."""
    posterior = model_set.predict(append_context(points, context))
    start_means, end_means = posterior.mean
    changes = end_means - start_means
    _, sds = posterior.change_sd
    sensor_changes = {
        bound.label: build_estimate(bound.sign * change, sd)
        for bound, change, sd in zip(
            list_limit_bounds(cooling),
            changes[CONSTRAINT_COLUMNS],
            sds[CONSTRAINT_COLUMNS],
            strict=True,
        )
        if np.isfinite([change, sd]).all()
    }
    power_share = build_estimate(changes[OBJECTIVE_COLUMN], sds[OBJECTIVE_COLUMN], np.expm1)
    return power_share, sensor_changes


def _list_group_issues(
    cooling: CoolingConfig, indices: list[int], warnings: list[IdentifiabilityWarning]
) -> list[str]:
    members = {cooling.setpoint_names[index] for index in indices}
    return [
        warning.issue.value
        for warning in warnings
        if members & set(warning.setpoints) and not warning.is_internal_to_group(members)
    ]
