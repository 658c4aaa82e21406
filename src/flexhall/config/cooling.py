"""The site file's [cooling] table. Values are in the units of the plant's log."""

from fnmatch import fnmatchcase
from typing import Any, Literal, Self

from pydantic import NonNegativeFloat, field_validator, model_validator

from flexhall.config.section import Section, define_key
from flexhall.utils.spelling import format_spelling_hint
from flexhall.utils.text import normalize_name

MODELS = ("dmkl", "dmkl-paper", "gp", "gp-max", "gp-min", "gp-forest", "dkl", "hmc", "ensemble")

_DEFAULT_MOVES_PER_RANGE = 10

# Tolerances for floating-point error in decimal steps such as 0.1.
_RANGE_RELATIVE_TOLERANCE = 1e-9
_STEP_COUNT_TOLERANCE = 1e-6


class Setpoint(Section):
    """One [[cooling.setpoints]] entry: a decision variable and its allowed values."""

    name: str = define_key("Column of the setpoint in the log.", min_length=1, max_length=200)
    low: float = define_key("Lowest value that advice may recommend.")
    high: float = define_key("Highest value that advice may recommend.")
    fallback: float = define_key("Value that the operator knows to be safe.")
    step: float | None = define_key(
        "Spacing of the recommended values, counted from low. A setpoint with low = 0, high = 1 "
        "and step = 1 is an on/off unit.",
        default=None,
        gt=0,
        examples=[0.5],
    )
    max_move: float | None = define_key(
        "Largest change of the setpoint in one advice. Default: a tenth of its range, and at "
        "least one step.",
        default=None,
        gt=0,
        examples=[0.5],
    )
    gang: str | None = define_key(
        "Name of a setpoint group. Setpoints with the same gang move together.",
        default=None,
        examples=["supply air"],
    )

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low = {self.low:g} must be less than high = {self.high:g}")
        if not self.low <= self.fallback <= self.high:
            raise ValueError(
                f"fallback = {self.fallback:g} must be between low = {self.low:g} and "
                f"high = {self.high:g}"
            )
        return self

    @model_validator(mode="after")
    def _validate_step(self) -> Self:
        if self.step is None:
            return self
        exceeds_range = self.step > (self.high - self.low) * (1 + _RANGE_RELATIVE_TOLERANCE)
        step_count = (self.fallback - self.low) / self.step
        if exceeds_range or abs(step_count - round(step_count)) > _STEP_COUNT_TOLERANCE:
            raise ValueError(
                f"step = {self.step:g} must fit between low and high, and fallback = "
                f"{self.fallback:g} must be a whole number of steps above low = {self.low:g}; "
                "correct one of them"
            )
        if self.max_move is not None and self.max_move < self.step:
            raise ValueError(f"max_move = {self.max_move:g} must be at least step = {self.step:g}")
        return self

    @property
    def is_on_off(self) -> bool:
        return self.low == 0 and self.high == 1 and self.step == 1

    @property
    def move_limit(self) -> float:
        """Largest change in one advice: `max_move`, or its default."""
        default_move = (self.high - self.low) / _DEFAULT_MOVES_PER_RANGE
        return self.max_move or max(default_move, self.step or 0)


class Limit(Section):
    """One [[cooling.limits]] entry: a safety constraint on a group of sensors."""

    sensors: str | list[str] = define_key(
        'Sensor column, a pattern such as "RackColdTemp_*", or a list of them. The limit applies '
        "to the worst of these sensors."
    )
    max: float | None = define_key(
        "Upper limit on every sensor's reading.", default=None, examples=[27]
    )
    min: float | None = define_key(
        "Lower limit on every sensor's reading.", default=None, examples=[18]
    )
    swing: float | None = define_key(
        "How far the worst sensor may deviate from the model at untested setpoints, such as 3 "
        "(K). Default: half of the range spanned by its readings and the limit.",
        default=None,
        gt=0,
        examples=[3],
    )

    @field_validator("sensors", mode="before")
    @classmethod
    def _validate_sensors(cls, value: Any) -> Any:
        patterns = value if isinstance(value, list) else [value]
        if not (patterns and all(map(_is_column_name, patterns))):
            raise ValueError("must be a column name, a pattern, or a non-empty list of them")
        return value

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.max is None and self.min is None:
            raise ValueError("the limit has no bound; add max, min or both")
        if self.max is not None and self.min is not None and self.min >= self.max:
            raise ValueError(f"min = {self.min:g} must be less than max = {self.max:g}")
        return self

    @property
    def sensor_patterns(self) -> list[str]:
        """`sensors` as a list."""
        return [self.sensors] if isinstance(self.sensors, str) else self.sensors

    def matches_sensor(self, column_name: str) -> bool:
        """Return whether this limit applies to a column, ignoring case and punctuation."""
        normalized_name = normalize_name(column_name)
        return any(
            fnmatchcase(normalized_name, normalize_name(pattern, preserved_characters="*?"))
            for pattern in self.sensor_patterns
        )


class UnitCommitment(Section):
    """The [cooling.units] table: constraints on switching the on/off units."""

    min_running: int = define_key(
        "Minimum number of on/off units that must be running.", ge=0, examples=[3]
    )
    min_on_minutes: float = define_key(
        "Minimum time that a unit stays on once started.", ge=0, examples=[60]
    )
    min_off_minutes: float = define_key(
        "Minimum time that a unit stays off once stopped.", ge=0, examples=[15]
    )


class CoolingConfig(Section):
    """The [cooling] table: the objective, decision variables and constraints of a plant."""

    database: str | None = define_key(
        "SQLite database of readings, trials and advice. Default: the site file's name with the "
        "suffix .db.",
        default=None,
        examples=["cooling.db"],
    )
    time_column: str | None = define_key(
        "Timestamp column of the log. Default: the first column that holds timestamps.",
        default=None,
        examples=["Timestamp"],
    )
    power: str | dict[str, str] = define_key(
        'Power column to minimize, or the difference of two columns: { total = "A", minus = "B" }.'
    )
    context: list[str] = define_key(
        "Columns that are observed but not controlled, such as IT load and weather.",
        default=[],
        max_length=16,
    )
    settle_minutes: float = define_key(
        "Settling time after a setpoint change. Power readings within it are ignored, but limits "
        "still apply. Rows logged at least this far apart count as settled.",
        default=30,
        ge=0,
        le=1440,
    )
    valid_hours: float = define_key(
        "Time after which an advice expires. It is certified for the range that the context can "
        "reach in this time.",
        default=4,
        gt=0,
        le=168,
    )
    context_margin: dict[str, NonNegativeFloat] | None = define_key(
        "How far a context variable may move either way while an advice is valid, by name. "
        "Default: the changes in the log, a rise of 10% in a load, and the cluster's power range.",
        default=None,
        examples=[{"it_load_kw": 150}],
    )
    model: str = define_key(
        f"Model of cooling power: {', '.join(MODELS)}. Limits are always modeled with dmkl.",
        default="dmkl",
    )
    acquisition: Literal["logei", "ucb"] = define_key(
        'Acquisition function that trades off saving against exploration: "logei" (log expected '
        'improvement) or "ucb" (upper confidence bound).',
        default="logei",
    )
    setpoints: list[Setpoint] = define_key(
        "One entry for each setpoint that advice may change.", default=[], max_length=48
    )
    limits: list[Limit] = define_key(
        "One entry for each group of sensors that has a limit.", default=[], max_length=8
    )
    units: UnitCommitment | None = define_key(
        "Constraints on switching on/off units. Without this table, advice never switches a unit "
        "off.",
        default=None,
    )

    @field_validator("power", mode="before")
    @classmethod
    def _validate_power(cls, value: Any) -> Any:
        is_difference = isinstance(value, dict) and set(value) == {"total", "minus"}
        column_names = value.values() if is_difference else [value]
        if not all(map(_is_column_name, column_names)):
            raise ValueError('must be a column name or { total = "A", minus = "B" }')
        return value

    @model_validator(mode="after")
    def _validate_unique_columns(self) -> Self:
        total_power_name, *_ = self.power_column_names
        names = [*self.input_names, total_power_name]
        normalized_names = [normalize_name(name) for name in names]
        for name in names:
            if normalized_names.count(normalize_name(name)) > 1:
                raise ValueError(f"{name!r} is named twice among setpoints, context and power")
        return self

    @model_validator(mode="after")
    def _validate_context_margin(self) -> Self:
        for name in self.context_margin or {}:
            if name not in self.context:
                hint = format_spelling_hint(name, self.context)
                raise ValueError(f"context_margin names {name!r}, which is not in context; {hint}")
        return self

    @model_validator(mode="after")
    def _validate_setpoint_groups(self) -> Self:
        for indices in self.setpoint_groups.values():
            members = [self.setpoints[index] for index in indices]
            distinct_definitions = {
                (member.low, member.high, member.step, member.move_limit, member.fallback)
                for member in members
            }
            if len(members) > 1 and (len(distinct_definitions) > 1 or members[0].is_on_off):
                raise ValueError(
                    f"the setpoints of gang {members[0].gang!r} must have the same low, high, "
                    "fallback, step and max_move, and cannot be on/off units"
                )
        return self

    @model_validator(mode="after")
    def _validate_min_running(self) -> Self:
        running_count = sum(setpoint.fallback for setpoint in self.setpoints if setpoint.is_on_off)
        if self.units and self.units.min_running > running_count:
            raise ValueError(
                f"units.min_running = {self.units.min_running}, but the fallback runs "
                f"{running_count:g} on/off units; correct one of them"
            )
        return self

    @property
    def setpoint_names(self) -> list[str]:
        return [setpoint.name for setpoint in self.setpoints]

    @property
    def input_names(self) -> list[str]:
        """Input columns of the power and sensor models: the setpoints, then the context."""
        return [*self.setpoint_names, *self.context]

    @property
    def power_column_names(self) -> list[str]:
        """The power column, followed by the column to subtract from it, if any."""
        if isinstance(self.power, str):
            return [self.power]
        return [self.power["total"], self.power["minus"]]

    @property
    def setpoint_groups(self) -> dict[str, list[int]]:
        """Setpoint indices by gang. A setpoint with no gang is a group under its own name."""
        groups: dict[str, list[int]] = {}
        for index, setpoint in enumerate(self.setpoints):
            groups.setdefault(setpoint.gang or setpoint.name, []).append(index)
        return groups


def _is_column_name(value: Any) -> bool:
    return isinstance(value, str) and value != ""
