"""Tracking error of metered power against the regulation target."""

from flexhall.utils.arrays import FloatArray
from flexhall.utils.jit import jit_compile

TRACKING_BAND = 0.3  # a tick is a miss if its absolute error exceeds this share of R
MAX_MISS_SHARE = 0.1


@jit_compile
def measure_tracking(
    power_kw: FloatArray, signal: FloatArray, bid_power_kw: float, reserve_kw: float
) -> tuple[float, float, float]:
    """Compare power with the undelayed target `P - R * signal`.

    Args:
        power_kw: Metered power, shape (tick_count,).
        signal: Regulation signal, shape (tick_count,).
        bid_power_kw: The bid's P.
        reserve_kw: The bid's R. If it is 0, P is only an upper limit and the error is 0.

    Returns:
        Mean power in kW, mean absolute error in kW, and the share of ticks that are misses.
    """
    tick_count = len(signal)
    total_power_kw = 0.0
    total_error_kw = 0.0
    miss_count = 0.0
    for tick in range(tick_count):
        target_kw = bid_power_kw - reserve_kw * signal[tick]
        error_kw = abs(power_kw[tick] - target_kw) if reserve_kw > 0 else 0.0
        total_power_kw += power_kw[tick]
        total_error_kw += error_kw
        miss_count += error_kw > TRACKING_BAND * reserve_kw
    return total_power_kw / tick_count, total_error_kw / tick_count, miss_count / tick_count
