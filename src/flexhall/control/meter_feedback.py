"""Correct the cluster's power model with meter readings."""

import logging
import math

from flexhall.config import Meter

logger = logging.getLogger(__name__)

_SLOW_TIME_CONSTANT_S = 120
_MAX_EXCESS_POWER_SHARE = 0.05  # of the reserve R
# A mean tracking error above this share of R gives a performance score below about 0.9.
_MAX_TRACKING_ERROR_SHARE = 0.08


class MeterFeedback:
    """Estimates the power model's bias, and decides whether tracking precedes job deadlines.

    The bias covers cooling, other loads and the model's own error. The meter is compared with the
    model and not with the target. So the feedback does not cancel a deviation that the policy
    chose, and has no integrator windup while the cluster is at the end of its power range.

    Attributes:
        bias_kw: Exponential moving average of metered minus modeled power, with the time constant
            `time_constant_s`, for one measurement every `period_s`.
        prioritizes_tracking: Whether the controller should put tracking before job deadlines.
    """

    def __init__(self, meter: Meter, time_constant_s: float, period_s: float) -> None:
        self.bias_kw = meter.overhead_kw
        self.prioritizes_tracking = False
        self._meter = meter
        self._smoothing_factor = -math.expm1(-period_s / time_constant_s)
        self._slow_smoothing_factor = -math.expm1(-period_s / _SLOW_TIME_CONSTANT_S)
        self._model_kw: float | None = None
        self._excess_kw = 0.0  # slow average of metered power above the meter's steady-state model
        self._overshoot_share = 0.0  # slow average of metered power above the target, over R
        self._has_measurement = False
        self._has_warned = False

    def set_model_power(self, model_kw: float) -> None:
        """Set the modeled cluster power that the next measurement is compared with."""
        self._model_kw = model_kw

    def update_measurement(self, meter_kw: float, target_kw: float, reserve_kw: float) -> None:
        if self._model_kw is None:
            return
        # The first measurement replaces the initial estimate.
        factor = self._smoothing_factor if self._has_measurement else 1
        self.bias_kw += factor * (meter_kw - self._model_kw - self.bias_kw)
        self._has_measurement = True

        excess_kw = meter_kw - self._meter.compute_steady_kw(self._model_kw)
        self._excess_kw += self._slow_smoothing_factor * (excess_kw - self._excess_kw)
        overshoot_share = max(meter_kw - target_kw, 0) / reserve_kw if reserve_kw else 0
        self._overshoot_share += self._slow_smoothing_factor * (
            overshoot_share - self._overshoot_share
        )
        self._update_tracking_priority(reserve_kw)

    def _update_tracking_priority(self, reserve_kw: float) -> None:
        """Put tracking first if the cluster draws more power than its bid assumed.

        Such a cluster cannot meet both its target and its deadlines. Urgent jobs in its backlog
        would keep it above the target permanently, so it would lose the performance score too.
        """
        exceeds_model_power = self._excess_kw > _MAX_EXCESS_POWER_SHARE * reserve_kw > 0
        overshoots_target = self._overshoot_share > _MAX_TRACKING_ERROR_SHARE / 2
        self.prioritizes_tracking = exceeds_model_power and overshoots_target
        if self.prioritizes_tracking and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "The meter reads %.3g kW above the power model, so jobs may miss their deadlines. "
                "Correct the power values in the site file, and bid again.",
                self._excess_kw,
            )
