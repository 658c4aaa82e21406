"""The `Bid` type and the bid file."""

import json
import math
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from flexhall.bidding.bid_check import Check, serialize_check
from flexhall.errors import InputError
from flexhall.utils.arrays import FloatArray
from flexhall.utils.datetimes import parse_timestamp_s
from flexhall.utils.files import PathLike, decode_text, read_bytes, validate_format_version
from flexhall.utils.output_kinds import BID_FILE
from flexhall.utils.outputs import write_output
from flexhall.utils.spelling import format_spelling_hint

FORMAT_VERSION = 1
_MAX_POWER_KW = 1e10
_DEFAULT_INTERVAL_HOURS = 1


@dataclass(frozen=True)
class Bid:
    """An offer to draw `power_kw - reserve_kw * signal`, and the policy that delivers it.

    Attributes:
        power_kw: Mean power P at the meter. If `reserve_kw` is 0, P is only an upper limit.
        reserve_kw: Regulation reserve R, from 0 to `power_kw`.
        policy: Name of the runtime policy that starts jobs and sets power caps.
        theta: Parameter of the `deadline` policy, from 0 to 1. The policy admits jobs as if they
            ran at this fraction of their power cap range.
        weights: Parameters of the `aqa` and `priority` policies: the relative share of nodes, by
            job type. Empty means equal weights.
        method: Search method that produced the bid. `None` for a bid that you construct.
        check: Result of the holdout validation. `None` if the bid was not validated.
        then: For a bid from a cluster state, the bid that the validation and `simulate` run after
            its interval.
        format_version: Version of the bid file format.
        start: Start of the market block in ISO 8601, with a UTC offset. It is set on bids
            that apply to one block only.
        end: End of that block, in the same format.
        checked: Whether the bid has a `check`.
        span_s: `start` and `end` in Unix seconds, or -inf and inf where they are `None`.

    Raises:
        InputError: If a value is out of range or a timestamp is invalid.
    """

    __pydantic_config__ = ConfigDict(extra="forbid", strict=True)

    power_kw: float
    reserve_kw: float
    policy: str = "deadline"
    theta: float = 0.0
    weights: dict[str, float] = field(default_factory=dict)
    method: str | None = None
    check: Check | None = None
    then: "Bid | None" = None
    format_version: int = FORMAT_VERSION
    start: str | None = None
    end: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.power_kw < _MAX_POWER_KW:
            raise InputError(f"power_kw must be in (0, {_MAX_POWER_KW:g}), got {self.power_kw}")
        if not 0 <= self.reserve_kw <= self.power_kw:
            raise InputError(
                f"reserve_kw must be between 0 and power_kw ({self.power_kw}), "
                f"got {self.reserve_kw}"
            )
        if not 0 <= self.theta <= 1:
            raise InputError(f"theta must be in [0, 1], got {self.theta}")
        weights = self.weights.values()
        if weights and not (min(weights) >= 0 and 0 < sum(weights) < math.inf):
            raise InputError(
                f"weights must be finite, non-negative and not all 0, got {self.weights}"
            )
        _validate_timestamp("start", self.start)
        _validate_timestamp("end", self.end)
        _validate_timestamp("check.state_time", self.check.state_time if self.check else None)
        if self.lead_hours < 0:
            raise InputError(f"start must not be earlier than check.state_time, got {self.start}")
        start_s, end_s = self.span_s
        if end_s <= start_s:
            raise InputError(f"end must be later than start ({self.start}), got {self.end}")

    @property
    def span_s(self) -> tuple[float, float]:
        """Interval in which the bid applies, in Unix seconds."""
        start_s = -math.inf if self.start is None else parse_timestamp_s(self.start)
        end_s = math.inf if self.end is None else parse_timestamp_s(self.end)
        return start_s, end_s

    @property
    def interval_hours(self) -> float | None:
        """Time for which the bid is valid, or None if it can be held indefinitely.

        :meta private:
        """
        check = self.check
        if check and check.event_hours:
            return check.event_hours
        if check and not check.from_state and not self.then:
            return None  # a steady-state bid, even if the service submitted it for one block
        start_s, end_s = self.span_s
        if math.isfinite(end_s - start_s):
            return (end_s - start_s) / 3600
        return _DEFAULT_INTERVAL_HOURS if self.then else None

    @property
    def lead_hours(self) -> float:
        """Time from the cluster state that the bid was made from until the bid's `start`.

        :meta private:
        """
        if self.start is None or self.check is None or self.check.state_time is None:
            return 0
        return (parse_timestamp_s(self.start) - parse_timestamp_s(self.check.state_time)) / 3600

    @property
    def checked(self) -> bool:
        """Whether the bid has a holdout validation result."""
        return self.check is not None

    def get_weight_array(self, type_names: list[str]) -> FloatArray:
        """Return the weights in the order of `type_names`, as an array that sums to 1.

        Raises:
            InputError: If `weights` is not empty and its keys differ from `type_names`.

        :meta private:
        """
        for name in self.weights:
            if name not in type_names:
                raise InputError(
                    f"the bid has a weight for {name!r}, which is not one of the site's job types; "
                    + format_spelling_hint(name, type_names)
                )
        weights = self.weights or dict.fromkeys(type_names, 1.0)
        for name in type_names:
            if name not in weights:
                raise InputError(
                    f"the bid has no weight for job type {name!r}; set one for every job type"
                )
        return np.array([weights[name] for name in type_names]) / sum(weights.values())

    def to_json(self) -> str:
        """Return the bid as JSON, in the format of a bid file.

        :meta private:
        """
        return json.dumps(serialize_bid(self), indent=2, allow_nan=False)

    def save(self, path: PathLike) -> None:
        """Write a bid file, which `load_bid` reads.

        Args:
            path: Output file. A bid file that flexhall wrote earlier is replaced atomically.

        Raises:
            InputError: If `path` is another kind of file, or cannot be written.
        """
        write_output(path, BID_FILE, self.to_json() + "\n")


def serialize_bid(bid: Bid) -> dict[str, Any]:
    """Return the JSON object of a bid file. Its keys are part of the file format."""
    return {
        "power_kw": bid.power_kw,
        "reserve_kw": bid.reserve_kw,
        "policy": bid.policy,
        "theta": bid.theta,
        "weights": dict(bid.weights),
        "method": bid.method,
        "check": None if bid.check is None else serialize_check(bid.check),
        "then": None if bid.then is None else serialize_bid(bid.then),
        "format_version": bid.format_version,
        "start": bid.start,
        "end": bid.end,
    }


def load_bid(path: PathLike) -> Bid:
    """Read a bid file.

    Args:
        path: JSON file, as written by `Bid.save`. Only `power_kw` and `reserve_kw` are required.

    Returns:
        The bid, with its validation result if the file has one.

    Raises:
        InputError: If the file is unreadable, has an unknown key or an invalid value, or has a
            newer `format_version` than this release supports.
    """
    return parse_bid(decode_text(read_bytes(path, limit_mb=1), path), path)


def parse_bid(text: str, path: PathLike) -> Bid:
    """Parse the contents of a bid file. `path` names the source in error messages."""
    try:
        validate_format_version(json.loads(text), FORMAT_VERSION, path)
        # The file's keys equal the public field names, so pydantic can validate it directly.
        return TypeAdapter(Bid).validate_json(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    except ValidationError as error:
        raise InputError(f"{path}: {_format_validation_error(error)}") from error


def _format_validation_error(error: ValidationError) -> str:
    # A misspelled key also causes a "missing" error, which is the less useful of the two.
    details = min(error.errors(), key=lambda details: details["type"] == "missing")
    key_path = ".".join(map(str, details["loc"]))
    if details["type"] == "unexpected_keyword_argument":
        known_keys = [bid_field.name for bid_field in fields(Bid)]
        message = f"not a known key; {format_spelling_hint(key_path, known_keys)}"
    elif details["type"] == "value_error":  # raised by `Bid.__post_init__`
        message = str(details["ctx"]["error"])
    else:
        message = details["msg"]
    return f"{key_path}: {message}" if key_path else message


def _validate_timestamp(key: str, timestamp: str | None) -> None:
    if timestamp is None:
        return
    try:
        parse_timestamp_s(timestamp)
    except InputError as error:
        raise InputError(f"{key}: {error}") from error
