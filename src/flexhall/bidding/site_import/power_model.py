"""Derive node power and the slowdown under a cap from options, measurements or defaults."""

from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd

from flexhall.bidding.site_import.cap_sweep import GpuSpeedCurve
from flexhall.bidding.site_import.options import ImportOptions
from flexhall.errors import InputError
from flexhall.utils.arrays import FloatArray

# The defaults are conservative: a two-socket server with a narrow range of caps, and a speed that
# is proportional to the power above idle, so that capping saves no energy.
DEFAULT_IDLE_POWER_W = 150
DEFAULT_BUSY_POWER_W = 350
DEFAULT_CAPPED_POWER_SHARE = 0.8
MIN_DEFAULT_RELATIVE_SPEED = 0.05

# A reading outside this range is not from a meter of one node.
MIN_METERED_POWER_W = 30
MAX_METERED_POWER_W = 50_000
MAX_POWER_TO_MEDIAN_RATIO = 4  # energy counters wrap around and glitch


class JobTypePowerKeys(TypedDict):
    """The keys of a `[[job_types]]` entry that describe its response to power caps."""

    min_power_w: float
    max_power_w: float
    max_runtime_s: float
    speed_points: list[tuple[float, float]] | None


class _NodeSpeedCurve(NamedTuple):
    """Speed divided by the uncapped speed, at increasing powers of one node."""

    power_w: FloatArray
    relative_speed: FloatArray


def compute_metered_power_w(jobs: pd.DataFrame) -> float | None:
    """Return the metered power of a busy node, weighted by node-seconds, or None if unmetered."""
    jobs = jobs[jobs["power_w"].between(MIN_METERED_POWER_W, MAX_METERED_POWER_W)]
    jobs = jobs[jobs["power_w"] < MAX_POWER_TO_MEDIAN_RATIO * jobs["power_w"].median()]
    if jobs.empty:
        return None
    return float(np.average(jobs["power_w"], weights=jobs["run_s"] * jobs["nodes"]))


def estimate_idle_power_w(options: ImportOptions, metered_powers_w: list[float | None]) -> float:
    """Return `options.idle_power_w`, or else a default fraction of the lowest busy power."""
    if options.idle_power_w is not None:
        return options.idle_power_w
    busy_power_w = options.busy_power_w
    if busy_power_w is None:
        known_powers_w = [power_w for power_w in metered_powers_w if power_w is not None]
        busy_power_w = min(known_powers_w, default=DEFAULT_BUSY_POWER_W)
    return round(busy_power_w * DEFAULT_IDLE_POWER_W / DEFAULT_BUSY_POWER_W)


def build_job_type_power_keys(
    options: ImportOptions,
    gpu_curve: GpuSpeedCurve | None,
    idle_power_w: float,
    metered_power_w: float | None,
    min_runtime_s: float,
) -> JobTypePowerKeys:
    """Build a job type's power keys. Without a `gpu_curve`, speed is linear in power."""
    busy_power_w = (
        options.busy_power_w
        or metered_power_w
        or idle_power_w + _estimate_power_above_idle_w(options, gpu_curve, idle_power_w)
    )
    _validate_power_order(idle_power_w, options.capped_power_w or idle_power_w, busy_power_w)
    if gpu_curve is None:
        node_curve = _build_linear_curve(options, idle_power_w, busy_power_w)
    else:
        node_curve = _convert_to_node_curve(gpu_curve, options, idle_power_w, busy_power_w)
    return _round_to_power_keys(node_curve, busy_power_w, min_runtime_s)


def list_assumed_power_keys(
    options: ImportOptions, gpu_curve: GpuSpeedCurve | None, metered_power_w: float | None
) -> list[str]:
    """Return those of a job type's power keys that were neither passed nor measured."""
    if gpu_curve is None:
        is_min_power_known = options.capped_power_w is not None
        is_slowdown_known = options.capped_speed_share is not None
    else:
        is_min_power_known = options.gpus_per_node is not None
        is_slowdown_known = bool(options.curve) or gpu_curve.workload_name is None
    is_known_by_key = {
        "max_power_w": options.busy_power_w is not None or metered_power_w is not None,
        "min_power_w": is_min_power_known,
        "max_runtime_s": is_slowdown_known,
    }
    return [key for key, is_known in is_known_by_key.items() if not is_known]


def _validate_power_order(idle_power_w: float, capped_power_w: float, busy_power_w: float) -> None:
    if not idle_power_w <= capped_power_w < busy_power_w:
        raise InputError(
            f"a node draws {idle_power_w:g} W idle and {busy_power_w:.0f} W busy, and its capped "
            "power must lie between; correct --idle-power-w, --capped-power-w or --busy-power-w"
        )


def _round_to_power_keys(
    node_curve: _NodeSpeedCurve, busy_power_w: float, min_runtime_s: float
) -> JobTypePowerKeys:
    """Round powers to 0.1 W, run times to 0.1 s, and relative speeds to four decimals.

    The speeds and `max_runtime_s` are rounded up, so that the rounded curve still increases.
    """
    min_power_w = round(node_curve.power_w.min(), 1)
    max_power_w = round(busy_power_w, 1)
    rounded_speeds = np.ceil(1e4 * node_curve.relative_speed) / 1e4
    speed_by_power = dict(zip(node_curve.power_w.round(1), rounded_speeds, strict=True))
    interior_points = [
        (power_w, relative_speed)
        for power_w, relative_speed in speed_by_power.items()
        if min_power_w < power_w < max_power_w
    ]
    return JobTypePowerKeys(
        min_power_w=min_power_w,
        max_power_w=max_power_w,
        max_runtime_s=np.ceil(10 * min_runtime_s / node_curve.relative_speed.min()) / 10,
        speed_points=interior_points or None,
    )


def _estimate_power_above_idle_w(
    options: ImportOptions, gpu_curve: GpuSpeedCurve | None, idle_power_w: float
) -> float:
    if gpu_curve is None:
        return max(DEFAULT_BUSY_POWER_W - DEFAULT_IDLE_POWER_W, idle_power_w / 2)
    return (options.gpus_per_node or 1) * gpu_curve.power_w.max()


def _build_linear_curve(
    options: ImportOptions, idle_power_w: float, busy_power_w: float
) -> _NodeSpeedCurve:
    capped_power_w = options.capped_power_w or max(
        DEFAULT_CAPPED_POWER_SHARE * busy_power_w, (idle_power_w + busy_power_w) / 2
    )
    capped_relative_speed = options.capped_speed_share or max(
        (capped_power_w - idle_power_w) / (busy_power_w - idle_power_w), MIN_DEFAULT_RELATIVE_SPEED
    )
    return _NodeSpeedCurve(
        np.array([capped_power_w, busy_power_w]), np.array([capped_relative_speed, 1])
    )


def _convert_to_node_curve(
    gpu_curve: GpuSpeedCurve, options: ImportOptions, idle_power_w: float, busy_power_w: float
) -> _NodeSpeedCurve:
    """Subtract the power that a cap saves on all of a node's GPUs from `busy_power_w`."""
    saving_per_gpu_w = gpu_curve.power_w.max() - gpu_curve.power_w
    power_w = busy_power_w - (options.gpus_per_node or 1) * saving_per_gpu_w
    is_reachable = power_w >= (options.capped_power_w or idle_power_w)
    return _NodeSpeedCurve(power_w[is_reachable], gpu_curve.relative_speed[is_reachable])
