"""A seeded synthetic signal with the statistics of PJM's RegD."""

from collections.abc import Iterable

import numpy as np

from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.utils.arrays import FloatArray
from flexhall.utils.datetimes import DAY_S

MAX_HOURS = 24 * 366

REGD_PERIOD_S = 2.0
# The corner periods, gain and offset are a least-squares fit to one week of RegD from July 2020.
REGD_CORNER_PERIODS_S = (10_840, 1566, 70.1)
REGD_GAIN = 0.758
REGD_OFFSET = -0.06


def synthetic_signal(hours: float = 168, seed: int = 0) -> Signal:
    """Generate a signal with the statistics of PJM's RegD: band-passed Gaussian noise, clipped.

    The filter is fitted to one week of RegD from July 2020: standard deviation 0.63, 19% of the
    time at +-1, mileage 25 per hour, autocorrelation 0.79 at 60 s, 0.32 at 240 s and 0 at 600 s,
    and hourly means with a standard deviation of 0.16.

    Args:
        hours: Duration of the signal, at most one year.
        seed: Seed of the random number generator.

    Returns:
        A signal with a period of 2 s and no timestamps.

    Raises:
        InputError: If `hours` is out of range.
    """
    if not 0 < hours <= MAX_HOURS:
        raise InputError(f"hours must be in (0, {MAX_HOURS}], which is one year, got {hours}")
    rng = np.random.default_rng(seed)
    noise = generate_band_passed_noise(hours, REGD_PERIOD_S, REGD_CORNER_PERIODS_S, rng)
    note = Diagnostic(
        "synthetic_signal",
        "The signal is synthetic, modeled on PJM's RegD. Pass your grid's signal with --signal.",
    )
    return Signal(
        values=np.clip(REGD_GAIN * noise + REGD_OFFSET, -1, 1),
        period_s=REGD_PERIOD_S,
        source="a synthetic RegD signal",
        notes=(note,),
    )


def generate_band_passed_noise(
    hours: float, period_s: float, corner_periods_s: Iterable[float], rng: np.random.Generator
) -> FloatArray:
    """Return `hours` of filtered Gaussian noise with unit variance, sampled every `period_s`.

    `corner_periods_s` are the reciprocal corner frequencies of three cascaded filters: a
    first-order high-pass, a first-order low-pass and a second-order low-pass.
    """
    sample_count = round(hours * 3600 / period_s)
    # Filter at least one day, so that a short signal has the low frequencies too.
    fft_length = max(sample_count, round(DAY_S / period_s))
    frequencies_hz = np.fft.rfftfreq(fft_length, period_s)
    high_pass_term, low_pass_term, roll_off_term = (
        1 + (frequencies_hz * corner_period_s) ** 2 for corner_period_s in corner_periods_s
    )
    gain = np.sqrt((high_pass_term - 1) / high_pass_term / low_pass_term) / roll_off_term
    spectrum = np.fft.rfft(rng.standard_normal(fft_length))
    return np.fft.irfft(spectrum * gain / np.sqrt(np.mean(gain**2)), fft_length)[:sample_count]
