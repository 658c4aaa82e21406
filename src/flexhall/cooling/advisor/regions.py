"""The feasible regions of a site's setpoints, from their ranges, steps and on/off rules."""

from dataclasses import replace

import numpy as np

from flexhall.config import CoolingConfig
from flexhall.config.cooling import UnitCommitment
from flexhall.optimize.search_space import (
    FeasibleRegion,
    build_group_averaging,
    remove_rounding_error,
)
from flexhall.utils.arrays import BoolArray, FloatArray

ON_THRESHOLD = 0.5  # an on/off unit is running if its setpoint exceeds this

# A setpoint with no step moves in tenths of its move limit, so that its values have few decimals.
_DEFAULT_STEPS_PER_MOVE = 10
_GRID_TOLERANCE_STEPS = 1e-9


def get_fallback_setpoints(cooling: CoolingConfig) -> FloatArray:
    return np.array([setpoint.fallback for setpoint in cooling.setpoints])


def list_switch_indices(cooling: CoolingConfig) -> list[int]:
    """List the setpoints that switch a unit on or off."""
    return [index for index, setpoint in enumerate(cooling.setpoints) if setpoint.is_on_off]


def build_global_region(
    cooling: CoolingConfig, current: FloatArray, can_stop_units: bool = True
) -> FeasibleRegion:
    """Build the whole range of every setpoint, in which any number of units may switch."""
    setpoints = cooling.setpoints
    low = np.array([setpoint.low for setpoint in setpoints])
    high = np.array([setpoint.high for setpoint in setpoints])
    has_step = np.array([setpoint.step is not None for setpoint in setpoints])
    step = np.array(
        [setpoint.step or setpoint.move_limit / _DEFAULT_STEPS_PER_MOVE for setpoint in setpoints]
    )
    group_averaging = build_group_averaging(list(cooling.setpoint_groups.values()), len(setpoints))
    first_members = group_averaging.argmax(axis=1)
    grid_origin = np.where(has_step, low, current.clip(low, high)[first_members])
    if not can_stop_units:
        switch_indices = list_switch_indices(cooling)
        low[switch_indices] = current[switch_indices] > ON_THRESHOLD
    return FeasibleRegion(
        current=current,
        low=low,
        high=np.where(has_step, _round_down_to_grid(high, grid_origin, step), high),
        grid_origin=grid_origin,
        step=step,
        is_gridded=has_step,
        group_averaging=group_averaging,
        switch_indices=[],
    )


def build_reachable_region(
    cooling: CoolingConfig, current: FloatArray, minutes_since_change: FloatArray
) -> FeasibleRegion:
    """Build the whole range of every setpoint, in which one unit may switch as its rules allow."""
    region = build_global_region(cooling, current)
    return _restrict_switches(cooling, region, minutes_since_change, can_stop_units=True)


def build_recovery_region(
    cooling: CoolingConfig, current: FloatArray, minutes_since_change: FloatArray
) -> FeasibleRegion:
    """Build the whole range of every setpoint, in which one unit may start and none may stop."""
    region = build_global_region(cooling, current)
    return _restrict_switches(cooling, region, minutes_since_change, can_stop_units=False)


def build_local_region(
    cooling: CoolingConfig,
    current: FloatArray,
    minutes_since_change: FloatArray,
    move_scale: float = 1,
) -> FeasibleRegion:
    """Build the grid within `move_scale` move limits of `current`, and at least one step wide."""
    region = build_global_region(cooling, current)
    move_limits = np.array([setpoint.move_limit for setpoint in cooling.setpoints])
    move_limits = np.maximum(move_scale * move_limits, region.step)
    low = _round_up_to_grid(current - move_limits, region.grid_origin, region.step)
    high = _round_down_to_grid(current + move_limits, region.grid_origin, region.step)
    region = replace(
        region,
        low=low.clip(region.low, region.high),
        high=high.clip(region.low, region.high),
        is_gridded=np.ones(len(current), bool),
    )
    return _restrict_switches(cooling, region, minutes_since_change, can_stop_units=True)


def _restrict_switches(
    cooling: CoolingConfig,
    region: FeasibleRegion,
    minutes_since_change: FloatArray,
    *,
    can_stop_units: bool,
) -> FeasibleRegion:
    """Let at most one unit switch, and only as the site's on/off rules allow."""
    switch_indices = list_switch_indices(cooling)
    is_running = region.current[switch_indices] > ON_THRESHOLD
    must_run, may_run = _compute_switch_bounds(
        cooling.units, is_running, minutes_since_change[switch_indices]
    )
    low = region.low.copy()
    high = region.high.copy()
    low[switch_indices] = must_run if can_stop_units else is_running
    high[switch_indices] = may_run
    return replace(region, low=low, high=high, switch_indices=switch_indices)


def _compute_switch_bounds(
    rules: UnitCommitment | None, is_running: BoolArray, minutes_since_change: FloatArray
) -> tuple[BoolArray, BoolArray]:
    """Return which units must run, and which may. Without `rules`, units may only start."""
    if rules is None:
        return is_running, np.ones_like(is_running)
    has_spare_unit = is_running.sum() > rules.min_running
    can_stop = has_spare_unit & (minutes_since_change >= rules.min_on_minutes)
    can_start = minutes_since_change >= rules.min_off_minutes
    return is_running & ~can_stop, is_running | can_start


def _round_down_to_grid(values: FloatArray, origin: FloatArray, step: FloatArray) -> FloatArray:
    step_counts = np.floor((values - origin) / step + _GRID_TOLERANCE_STEPS)
    return remove_rounding_error(origin + step * step_counts, step)


def _round_up_to_grid(values: FloatArray, origin: FloatArray, step: FloatArray) -> FloatArray:
    step_counts = np.ceil((values - origin) / step - _GRID_TOLERANCE_STEPS)
    return remove_rounding_error(origin + step * step_counts, step)
