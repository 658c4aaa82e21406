"""The HTTP API's request bodies, and the responses that are not library results.

No field is a file path, so a client cannot make the service read a file.
"""

from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.cooling.advisor.advice import Advice

_MAX_READINGS_PER_REQUEST = 50_000
_MAX_SIMULATED_HOURS = 366 * 24

JsonScalar: TypeAlias = float | bool | str | None


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class SignalBody(RequestBody):
    values: list[float] = Field(description="Within ±1, where +1 asks a load to consume less.")
    period_s: float = 2


class ScenarioBody(RequestBody):
    """The inputs that bidding and simulation share."""

    signal: SignalBody | None = Field(None, description="By default, the service's signal.")
    state: list[dict[str, JsonScalar]] | None = Field(
        None, description="The rows of a state table."
    )
    context: dict[str, float] = Field(
        {}, description="Context values, if the meter includes a cooling model."
    )
    seed: int = 0

    def build_signal(self) -> Signal | None:
        if self.signal is None:
            return None
        return Signal(np.array(self.signal.values), self.signal.period_s)

    def build_state_table(self) -> pd.DataFrame | None:
        if self.state is None:
            return None
        return pd.DataFrame(self.state or {"job_type": [], "state": [], "age_s": []})


class BidBody(ScenarioBody):
    method: str = "verified"
    policy: str | None = None
    now: str | None = Field(
        None, description="ISO 8601 time that selects the block and its prices. By default, now."
    )


class SimulateBody(ScenarioBody):
    bid: dict[str, Any] = Field(description="The fields of a bid file.")
    hours: float | None = Field(None, le=_MAX_SIMULATED_HOURS)
    warmup_hours: float | None = None


class AdviceBody(RequestBody):
    context: dict[str, JsonScalar] = Field({}, description="By default, the live readings.")
    current: dict[str, JsonScalar] | None = Field(
        None,
        description="Setpoints and sensors. If present, `context` must be complete.",
    )


class ReadingBody(RequestBody):
    point: str
    value: JsonScalar
    time: float | str | None = Field(None, description="ISO 8601 or Unix time. By default, now.")


ReadingsBody: TypeAlias = Annotated[list[ReadingBody], Field(max_length=_MAX_READINGS_PER_REQUEST)]


@dataclass(frozen=True)
class Receipt:
    """The response of `POST /readings`.

    Attributes:
        stored: Number of readings stored, including any that were already in the database.
        unused_points: Points in the request that the site file does not name; at most 100.
    """

    stored: int
    unused_points: list[str]


@dataclass(frozen=True, kw_only=True)
class StampedAdvice(Advice):
    """An advice, and the `time` at which it was issued, in ISO 8601."""

    time: str
