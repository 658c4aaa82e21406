"""The advice that the operator receives. Values are in the units of the log's columns."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

AdviceKind: TypeAlias = Literal["explore", "move", "hold", "recover", "fallback"]


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval.

    Attributes:
        expected: The point estimate.
        low: Lower end of the interval.
        high: Upper end of the interval.
    """

    expected: float
    low: float
    high: float


@dataclass(frozen=True)
class WorstSensor:
    """The prediction for one side of one limit, at the advised setpoints.

    Attributes:
        sensors: The limit's sensor names or patterns, as written in the site file.
        side: Whether `limit` is a maximum or a minimum.
        limit: The value that no sensor may pass.
        reading: Estimate of the worst sensor's next reading.
        latest_worst: Name of the sensor that was worst in the latest reading, or None if the limit
            has no live sensor.
        worst_case: Estimate of its reading at the worst context in `Advice.context_range`.
    """

    sensors: str
    side: Literal["max", "min"]
    limit: float
    reading: Estimate
    latest_worst: str | None
    worst_case: Estimate


@dataclass(frozen=True)
class SupervisedTest:
    """A single step that cannot be certified as safe, to try only under supervision.

    Attributes:
        setpoints: The value of each setpoint during the test.
        abort_above: For each maximum limit, by its sensors, the reading above which to revert.
        abort_below: For each minimum limit, by its sensors, the reading below which to revert.
    """

    setpoints: dict[str, float]
    abort_above: dict[str, float]
    abort_below: dict[str, float]


@dataclass(frozen=True)
class Advice:
    """The setpoints to apply next, with the reason and the predicted readings.

    Attributes:
        kind: What to do. "explore": apply a small step that is certified to keep every limit.
            "move", from `Campaign.best` only: go to these certified setpoints, at any distance.
            "hold": change nothing. "fallback": return to the operator's values. "recover": act
            now, whatever the energy, because a sensor is near or past its limit, or because nothing
            is certified and the fallback is not safe.
        why: The reason, in one sentence. It is a `Diagnostic`; if it reports a violated limit,
            `details["violating_sensors"]` holds the sensors' names.
        setpoints: The advised value of each setpoint.
        changes: The difference between each advised value and the current one.
        context: The context values at which `power` and each `reading` are predicted.
        power: Estimate of the next power reading, or None if there is no data.
        limits: The prediction for each side of each limit.
        test: A step to try under supervision if no new step can be certified, or None.
        notes: Warnings about the data, the context and the fallback.
        context_range: The lowest and highest value of each context variable that the advice was
            checked for. Request new advice when the context leaves this range. `why` says so if the
            advice is not certified over it.
        expires: When to request new advice at the latest, in ISO 8601. None if the service issued
            it without a model, because of a stale point or an error.
    """

    kind: AdviceKind
    why: str
    setpoints: dict[str, float]
    changes: dict[str, float]
    context: dict[str, float]
    power: Estimate | None = None
    limits: list[WorstSensor] = field(default_factory=list)
    test: SupervisedTest | None = None
    notes: list[str] = field(default_factory=list)
    context_range: dict[str, tuple[float, float]] = field(default_factory=dict)
    expires: str | None = None


def serialize_advice(advice: Advice) -> dict[str, Any]:
    """Return the JSON object that the database's `advice` table stores."""
    return {
        "kind": advice.kind,
        "why": str(advice.why),
        "setpoints": dict(advice.setpoints),
        "changes": dict(advice.changes),
        "context": dict(advice.context),
        "power": None if advice.power is None else serialize_estimate(advice.power),
        "limits": [_serialize_worst_sensor(limit) for limit in advice.limits],
        "test": None if advice.test is None else _serialize_supervised_test(advice.test),
        "notes": [str(note) for note in advice.notes],
        "context_range": {name: list(ends) for name, ends in advice.context_range.items()},
        "expires": advice.expires,
    }


def serialize_estimate(estimate: Estimate) -> dict[str, float]:
    return {"expected": estimate.expected, "low": estimate.low, "high": estimate.high}


def _serialize_worst_sensor(worst_sensor: WorstSensor) -> dict[str, Any]:
    return {
        "sensors": worst_sensor.sensors,
        "side": worst_sensor.side,
        "limit": worst_sensor.limit,
        "reading": serialize_estimate(worst_sensor.reading),
        "latest_worst": worst_sensor.latest_worst,
        "worst_case": serialize_estimate(worst_sensor.worst_case),
    }


def _serialize_supervised_test(test: SupervisedTest) -> dict[str, Any]:
    return {
        "setpoints": dict(test.setpoints),
        "abort_above": dict(test.abort_above),
        "abort_below": dict(test.abort_below),
    }
