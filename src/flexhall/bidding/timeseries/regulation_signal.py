"""The regulation signal, normalized to the form that the simulator and the searches use."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from flexhall.config import SignalSettings
from flexhall.errors import InputError
from flexhall.utils.arrays import FloatArray

MIN_PERIOD_S = 0.1
MAX_PERIOD_S = 900


@dataclass(frozen=True, eq=False)
class Signal:
    """A regulation signal in the generator's sign convention: +1 asks a load to consume less.

    `Signal(values, period_s)` creates one from an array. Gaps in a source file are skipped and
    never filled, so consecutive samples count as `period_s` apart.

    Attributes:
        values: Samples in [-1, 1]. Shape (sample_count,).
        period_s: Time between samples, in [0.1, 900].
        times: UTC time of each sample, or None if the source has no dates.
        source: Name of the file or generator, as shown in results and messages.
        notes: Assumptions about the signal, which every result that uses it repeats.
        reader_settings: The `[signal]` settings that were applied when the table was read, or
            None if the signal was not read from a table.
        hours: Duration of the signal.

    Raises:
        InputError: If `values` or `period_s` is out of range.
    """

    values: FloatArray
    period_s: float
    times: NDArray[np.datetime64] | None = None
    source: str = "an array"
    notes: tuple[str, ...] = ()
    reader_settings: SignalSettings | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        values = np.ascontiguousarray(self.values, dtype=float)
        object.__setattr__(self, "values", values)
        if values.ndim != 1 or not values.size:
            raise InputError(
                f"{self.source}: values must be a non-empty one-dimensional array of numbers "
                f"between -1 and 1, got shape {values.shape}"
            )
        peak = np.abs(values).max()
        if not peak <= 1:  # also rejects NaN
            raise InputError(
                f"{self.source}: values must be between -1 and 1, got a magnitude of {peak:g}"
            )
        if not MIN_PERIOD_S <= self.period_s <= MAX_PERIOD_S:
            raise InputError(
                f"{self.source} has a sample every {self.period_s:g} s; the period_s of a "
                f"regulation signal must be in [{MIN_PERIOD_S}, {MAX_PERIOD_S}]"
            )

    @property
    def hours(self) -> float:
        return len(self.values) * self.period_s / 3600
