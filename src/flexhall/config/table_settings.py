"""Site-file keys that say how to parse input tables: the locale, and the [signal] table."""

from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator

from flexhall.config.section import Section, define_advanced_key, define_key


def _validate_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError('must be an IANA time zone, such as "America/New_York"') from None
    return name


TimezoneName = Annotated[str, AfterValidator(_validate_timezone)]


class Locale(Section):
    """Conventions for the timestamps and numbers that a table leaves ambiguous."""

    timezone: TimezoneName = define_key(
        'Time zone of timestamps that have no UTC offset, such as "America/New_York".', "UTC"
    )
    decimal: Literal[".", ","] | None = define_key(
        'Decimal separator, "." or ",", for a table in which a number such as 1.200 is ambiguous.',
        default=None,
        examples=["."],
    )
    date_order: Literal["mdy", "dmy"] | None = define_key(
        'Month first ("mdy") or day first ("dmy"), for a table in which a date such as 03/04/2025 '
        "is ambiguous.",
        default=None,
        examples=["mdy"],
    )


class SignalSettings(Section):
    """The [signal] table: how to read a regulation signal file."""

    sign: Literal["generator", "load"] = define_key(
        'Sign convention of the regulation signal. With "generator", as at PJM, +1 means consume '
        'less; with "load", +1 means consume more.',
        default="generator",
    )
    scale: float = define_key(
        "Signal value that corresponds to the full reserve, such as 100 for a file in percent.",
        default=1,
        gt=0,
    )
    period_s: float = define_key(
        "Sampling period of a signal file that has no timestamps.", default=2, ge=0.1, le=900
    )
    column: str | None = define_key(
        "Header of the signal column, for a file with several candidate columns.",
        default=None,
        examples=["RegD"],
    )
    sheet: str | None = define_key(
        "Worksheet that holds the signal. Default: the first worksheet that contains one.",
        default=None,
        examples=["Sheet1"],
    )
    timezone: TimezoneName | None = define_advanced_key(
        "Time zone of the signal file's timestamps. Default: the site's time zone.",
        example="America/New_York",
    )

    @property
    def normalization_factor(self) -> float:
        """Multiplier that converts a file's values to [-1, 1] in the generator sign convention."""
        return (1 if self.sign == "generator" else -1) / self.scale
