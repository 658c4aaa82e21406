"""The site's sensor limits as one-sided constraints."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from flexhall.config import CoolingConfig, Limit

# The guard band is 0.8 K around a limit of 27 C, and 1 F around a limit of 80.6 F.
_GUARD_BAND_SHARE = 0.03
_MIN_GUARD_BAND = 0.6
_MAX_GUARD_BAND = 1
_MIN_TEMPERATURE_LIMIT = 5  # a smaller limit is on a share, an alarm or a pressure


@dataclass(frozen=True)
class LimitBound:
    """The `max` or the `min` of a limit, in the form `level <= ceiling`.

    A level is a reading multiplied by `sign`, so that a higher level is always worse.
    """

    limit: Limit
    sign: int  # 1 for a `max`, -1 for a `min`
    value: float  # in the unit of the sensors

    @property
    def ceiling(self) -> float:
        return self.sign * self.value

    @property
    def name(self) -> str:
        return ", ".join(self.limit.sensor_patterns)

    @property
    def side(self) -> Literal["max", "min"]:
        return "max" if self.sign > 0 else "min"

    @property
    def label(self) -> str:
        """The key of this bound in results, such as "rack_* (max 27)"."""
        return f"{self.name} ({self.side} {self.value:g})"

    @property
    def violation_text(self) -> str:
        """A phrase such as "over 27"."""
        return f"{'over' if self.sign > 0 else 'under'} {self.value:g}"

    def is_violated_by(self, reading: float) -> bool:
        return self.sign * reading > self.ceiling

    def is_near(self, reading: float) -> bool:
        """Return whether `reading` lies in the guard band, on either side of the limit."""
        return abs(reading - self.value) < compute_guard_band(self.value)


def compute_guard_band(limit_value: float) -> float:
    """Return the distance from a limit within which a reading counts as near it."""
    min_band = _MIN_GUARD_BAND if abs(limit_value) >= _MIN_TEMPERATURE_LIMIT else 0
    return min(max(_GUARD_BAND_SHARE * abs(limit_value), min_band), _MAX_GUARD_BAND)


def list_limit_bounds(cooling: CoolingConfig) -> list[LimitBound]:
    """List the bounds in the order of the bound axis of every array: by limit, `max` first."""
    return [
        LimitBound(limit, sign, value)
        for limit in cooling.limits
        for sign, value in ((1, limit.max), (-1, limit.min))
        if value is not None
    ]


def list_violating_sensors(cooling: CoolingConfig, values: Mapping[str, float]) -> list[str]:
    return _filter_sensors(cooling, values, LimitBound.is_violated_by)


def list_sensors_near_limit(cooling: CoolingConfig, values: Mapping[str, float]) -> list[str]:
    return _filter_sensors(cooling, values, LimitBound.is_near)


def select_critical_readings(
    cooling: CoolingConfig, values: Mapping[str, float]
) -> dict[str, float]:
    """Select the sensor readings that are near or past a limit."""
    names = [*list_violating_sensors(cooling, values), *list_sensors_near_limit(cooling, values)]
    return {name: values[name] for name in names}


def _filter_sensors(
    cooling: CoolingConfig,
    values: Mapping[str, float],
    predicate: Callable[[LimitBound, float], bool],
) -> list[str]:
    bounds = list_limit_bounds(cooling)
    return [
        name
        for name, value in values.items()
        if any(predicate(bound, value) and bound.limit.matches_sensor(name) for bound in bounds)
        and name not in cooling.input_names
    ]
