"""Answer a query: load the plant's state from the repository, and run the advisor on it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.cooling.advisor.advice import Advice
from flexhall.cooling.data.limit_bounds import list_violating_sensors, select_critical_readings
from flexhall.cooling.data.observations import MAX_LOADED_TRIALS
from flexhall.cooling.data.validation import parse_query
from flexhall.cooling.storage.repository import AdviceSnapshot, CampaignRepository
from flexhall.cooling.workflows.training import load_or_train_summary
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.utils.arrays import FloatArray
from flexhall.utils.datetimes import TimeLike
from flexhall.utils.spelling import format_spelling_hint
from flexhall.utils.text import format_list

if TYPE_CHECKING:
    from flexhall.cooling.advisor.log_summary import LogSummary
    from flexhall.cooling.advisor.plant_state import PlantState
    from flexhall.cooling.analysis.power_response import PowerResponse


class _AdvisorInputs(NamedTuple):
    summary: LogSummary
    state: PlantState
    snapshot: AdviceSnapshot


def suggest_setpoints(
    repository: CampaignRepository,
    context: Mapping[str, Any],
    current: Mapping[str, Any] | None,
    time: TimeLike | None,
) -> Advice:
    """Compute and store the next advice. A pending exploration step is repeated if still safe."""
    from flexhall.cooling.advisor.decision import advise_next_setpoints

    _require_setpoints(repository.cooling)
    summary, state, snapshot = _load_advisor_inputs(repository, context, current, time)
    pending_setpoints = _read_pending_setpoints(repository, snapshot)
    advice = advise_next_setpoints(
        repository.cooling, summary, state, pending_setpoints, seed=snapshot.trial_revision
    )
    repository.store_advice(advice, snapshot)
    return advice


def preview_advice(
    repository: CampaignRepository, context: Mapping[str, Any], current: Mapping[str, Any]
) -> Advice:
    """Compute the advice for the current time, ignoring pending advice, without storing it."""
    from flexhall.cooling.advisor.decision import advise_next_setpoints

    _require_setpoints(repository.cooling)
    summary, state, snapshot = _load_advisor_inputs(repository, context, current, time=None)
    return advise_next_setpoints(
        repository.cooling, summary, state, pending_setpoints=None, seed=snapshot.trial_revision
    )


def find_best_setpoints(
    repository: CampaignRepository, context: Mapping[str, Any], time: TimeLike | None
) -> Advice:
    from flexhall.cooling.advisor.decision import advise_best_setpoints

    _require_setpoints(repository.cooling)
    inputs = _load_advisor_inputs(repository, context, current=None, time=time)
    return advise_best_setpoints(repository.cooling, inputs.summary, inputs.state)


def create_fallback_advice(
    cooling: CoolingConfig, reason: str, current: Mapping[str, float]
) -> Advice:
    """Advise the fallback setpoints, using no model. `reason` has no final period.

    If a sensor in `current` is near or past its limit, change nothing: the fallback may be warmer.
    """
    if sensors := tuple(select_critical_readings(cooling, current)):
        held = {name: current[name] for name in cooling.setpoint_names if name in current}
        message = (
            f"{reason}, and a limit is near or violated at {format_list(sensors)}, so check the "
            "plant before changing a setpoint."
        )
        return Advice(
            kind="recover" if list_violating_sensors(cooling, current) else "hold",
            why=Diagnostic("forced_hold", message, reason=reason, sensors_near_limit=sensors),
            setpoints=held,
            changes=dict.fromkeys(held, 0.0),
            context={},
        )
    setpoints = {setpoint.name: setpoint.fallback for setpoint in cooling.setpoints}
    changes = {
        name: round(value - current.get(name, value), 10) for name, value in setpoints.items()
    }
    why = Diagnostic("forced_fallback", f"{reason}, so use the fallback setpoints.", reason=reason)
    return Advice(kind="fallback", why=why, setpoints=setpoints, changes=changes, context={})


def compute_power_response(
    repository: CampaignRepository, name: str, context: Mapping[str, Any]
) -> PowerResponse:
    """Linearize power in the context variable `name`. Omitted context takes its latest value."""
    from flexhall.cooling.analysis.power_response import linearize_power

    cooling = repository.cooling
    snapshot = repository.read_advice_snapshot(time=None, max_trial_count=1)
    readings = load_or_train_summary(repository).sample_readings.append_rows(snapshot.trials)
    latest_context = {point: readings.get_latest_value(point) for point in cooling.context}
    for spelling in context:
        if snapshot.resolver.resolve_name(spelling) not in cooling.input_names:
            hint = format_spelling_hint(spelling, cooling.context)
            raise InputError(f"unknown context variable {spelling!r}; {hint}")
    full_context = {**latest_context, **context}
    inputs = _load_advisor_inputs(repository, full_context, current=None, time=None)
    return linearize_power(cooling, inputs.summary, inputs.state, name)


def select_new_live_values(
    cooling: CoolingConfig, snapshot: AdviceSnapshot, summary: LogSummary
) -> dict[str, float]:
    """Return the live setpoints and sensor readings that are newer than the models' data."""
    known_times_s = np.append(summary.sample_readings.times_s, snapshot.trials.times_s)
    known_ms = round(1000 * known_times_s.max(initial=0))
    excluded_names = {*cooling.context, *cooling.power_column_names}
    return {
        name: value
        for name, (time_ms, value) in snapshot.live_readings.items()
        if known_ms < time_ms <= snapshot.time_ms and name not in excluded_names
    }


def _require_setpoints(cooling: CoolingConfig) -> None:
    if not cooling.setpoints:
        raise InputError(
            "advice requires at least one setpoint, got none; "
            "add [[cooling.setpoints]] to the site file"
        )


def _load_advisor_inputs(
    repository: CampaignRepository,
    context: Mapping[str, Any],
    current: Mapping[str, Any] | None,
    time: TimeLike | None,
) -> _AdvisorInputs:
    from flexhall.cooling.advisor.plant_state import build_plant_state

    snapshot = repository.read_advice_snapshot(time, MAX_LOADED_TRIALS)
    values = parse_query(repository.cooling, snapshot.resolver, context, current)
    summary = load_or_train_summary(repository)
    values = select_new_live_values(repository.cooling, snapshot, summary) | values
    time_s = snapshot.time_ms / 1000
    state = build_plant_state(repository.site, summary, snapshot.trials, values, time_s)
    return _AdvisorInputs(summary, state, snapshot)


def _read_pending_setpoints(
    repository: CampaignRepository, snapshot: AdviceSnapshot
) -> FloatArray | None:
    """Return the setpoints of the last advice, if it explored and no data has changed since."""
    last = repository.read_last_advice()
    if last and last.data_version == snapshot.data_version and last.fields["kind"] == "explore":
        return np.array(list(last.fields["setpoints"].values()))
    return None
