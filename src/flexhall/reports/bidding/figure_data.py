"""Record the data for a run's figures, in memory that does not grow with the run's length."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from flexhall.bidding.bids import Bid
from flexhall.bidding.markets import Delivery
from flexhall.bidding.simulation.cohort_engine.lateness import ArrivalWindow
from flexhall.bidding.simulation.cohort_engine.results import ChunkDetail, ChunkResult
from flexhall.bidding.workload.job_types import build_workload
from flexhall.config import Site
from flexhall.utils.arrays import FloatArray

MAX_DELAY_RATIO = 2  # higher ratios fall into the histogram's last bin
_BINS_PER_UNIT_RATIO = 200
_MAX_DELIVERY_COUNT = 100
_BID_TOLERANCE_KW = 1e-3  # the bid of a trace is rounded


class EventDeliveries(NamedTuple):
    """The consecutive deliveries of a curtailment event, and the ones adjacent to it."""

    before: Delivery
    during: list[Delivery]
    after: Delivery


class FigureDataRecorder:
    """Records a run's first deliveries and a histogram of delay ratios, within the scored window.

    A job's *delay ratio* is the time that waiting and capping added to it, divided by the delay
    that its deadline allows. A job with a ratio above 1 is late.
    """

    def __init__(self, site: Site) -> None:
        self._workload = build_workload(site)
        self._first_bid: Bid | None = None
        self._deliveries: list[Delivery] = []
        self._delivery_before_window: Delivery | None = None
        self._delivery_after_window: Delivery | None = None
        bin_count = MAX_DELAY_RATIO * _BINS_PER_UNIT_RATIO + 1
        self._histogram = np.zeros((len(site.job_types), bin_count))

    def record_chunk(self, result: ChunkResult) -> None:
        """Record one chunk. Pass this method as a run's `on_step` callback."""
        assert result.detail is not None
        self._record_delivery(result.delivery, result.detail.bid, result.arrival_window)
        self._record_delay_ratios(result.detail, result.arrival_window)

    def select_median_delivery(self, bid: Bid) -> Delivery:
        """Return the delivery with the median tracking error.

        It is one under `bid` if there is any, or else one with reserve if there is any.
        """
        under_bid = [
            delivery
            for delivery in self._deliveries
            if math.isclose(delivery.bid_power_kw, bid.power_kw, abs_tol=_BID_TOLERANCE_KW)
            and math.isclose(delivery.reserve_kw, bid.reserve_kw, abs_tol=_BID_TOLERANCE_KW)
        ]
        with_reserve = [delivery for delivery in self._deliveries if delivery.reserve_kw]
        candidates = under_bid or with_reserve or self._deliveries
        return sorted(candidates, key=lambda delivery: delivery.mean_error_kw)[len(candidates) // 2]

    def find_event(self) -> EventDeliveries | None:
        """Return the scored window as an event, if it has no reserve and lies inside one run."""
        before = self._delivery_before_window
        after = self._delivery_after_window
        if before is None or after is None or not self._deliveries:
            return None
        is_consecutive = all(
            math.isclose(earlier.start_s + 3600 * earlier.hours, later.start_s)
            for earlier, later in pairwise([before, *self._deliveries, after])
        )
        if not is_consecutive or any(delivery.reserve_kw for delivery in self._deliveries):
            return None
        return EventDeliveries(before, self._deliveries, after)

    def compute_delay_ratio_quantile(self, quantile: float | FloatArray) -> FloatArray:
        """Return a quantile of the ended jobs' delay ratios by type, or NaN for a type with none.

        `quantile` is one number, or an array with one entry per job type.
        """
        cumulative_counts = self._histogram.cumsum(axis=1)
        job_counts = cumulative_counts[:, -1]
        bin_indices = (cumulative_counts < (job_counts * quantile)[:, None]).sum(axis=1)
        return np.where(job_counts > 0, bin_indices / _BINS_PER_UNIT_RATIO, np.nan)

    def _record_delivery(self, delivery: Delivery, bid: Bid, window: ArrivalWindow) -> None:
        window_start_s, window_end_s = window
        if delivery.start_s < window_start_s:
            self._delivery_before_window = delivery
            return
        if delivery.start_s >= window_end_s:
            self._delivery_after_window = self._delivery_after_window or delivery
            return
        if self._first_bid is None:
            self._first_bid = bid
        # The validation of a bid from a state continues under `then`, which is not reported.
        if bid is not self._first_bid.then and len(self._deliveries) < _MAX_DELIVERY_COUNT:
            self._deliveries.append(delivery)

    def _record_delay_ratios(self, detail: ChunkDetail, window: ArrivalWindow) -> None:
        window_start_s, window_end_s = window
        arrival_s = detail.ended_cohorts["arrival_s"]
        is_in_window = (window_start_s <= arrival_s) & (arrival_s < window_end_s)
        cohorts = detail.ended_cohorts[is_in_window]
        job_counts = detail.ended_job_counts[is_in_window]

        uncapped_run_s = self._workload.min_runtime_s[cohorts["type"]] * cohorts["work"]
        delay_s = cohorts["end_s"] - cohorts["arrival_s"] - uncapped_run_s
        allowed_delay_s = np.maximum(self._workload.compute_allowed_delay_s(cohorts), 1e-9)
        delay_ratios = np.clip(delay_s / allowed_delay_s, 0, MAX_DELAY_RATIO)
        bin_indices = np.ceil(delay_ratios * _BINS_PER_UNIT_RATIO - 1e-6).astype(int)
        np.add.at(self._histogram, (cohorts["type"], bin_indices), job_counts)
