"""Collect the service's state for the operator's page."""

import threading
import time
from functools import partial

from flexhall.cooling.data.live_monitor import list_fresh_sensors
from flexhall.reports.operator_page import (
    ServiceStatus,
    plot_recent_readings,
    render_operator_page,
)
from flexhall.service.application import Service
from flexhall.utils.datetimes import DAY_S

_FIGURE_CACHE_S = 5
_PLOTTED_ADVICE_PERIODS = 6
_MIN_PLOT_SPAN_S = 600


class OperatorPageRenderer:
    """Renders the page on request, and caches its figure for a few seconds."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._lock = threading.Lock()  # matplotlib's style is global
        self._figure_svg = ""
        self._figure_time_s = 0.0

    def render_html(self) -> str:
        service = self._service
        advice_task = service.advice_task
        bidding_task = service.bidding_task
        health = service.get_health()
        with self._lock:
            if time.time() > self._figure_time_s + _FIGURE_CACHE_S:
                self._figure_svg = self._plot_readings()
                self._figure_time_s = time.time()
            status = ServiceStatus(
                stale_points=health.stale,
                problems=health.problems,
                unknown_points=health.unknown_points,
                advice=advice_task.advice if advice_task else None,
                advice_time_s=advice_task.advice_time_s if advice_task else 0,
                savings=service.savings,
                current_bid=bidding_task.current_bid if bidding_task else None,
                latest_bid=bidding_task.latest_bid if bidding_task else None,
                readings_svg=self._figure_svg,
            )
            return render_operator_page(service.site, status)

    def _plot_readings(self) -> str:
        site = self._service.site
        campaign = self._service.campaign
        if campaign is None or site.cooling is None:
            return ""
        span_s = 60 * _PLOTTED_ADVICE_PERIODS * site.serve.advice_minutes
        span_s = min(max(span_s, _MIN_PLOT_SPAN_S), DAY_S)
        start_ms = round(1000 * (time.time() - span_s))
        sensors = list_fresh_sensors(site.cooling, campaign.get_latest_readings(), start_ms)
        return plot_recent_readings(
            site,
            point_names=[*site.cooling.power_column_names, *sensors],
            read_series=partial(campaign.get_recent_readings, since_ms=start_ms),
            start_s=start_ms / 1000,
            span_s=span_s,
        )
