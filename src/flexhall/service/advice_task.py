"""The cooling loop: wait for the plant to settle, record the trial, and issue the next advice."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from flexhall.config import Site
from flexhall.cooling.advisor.advice import Advice
from flexhall.cooling.advisor.advice_builder import round_significant_digits
from flexhall.cooling.data.limit_bounds import (
    list_sensors_near_limit,
    list_violating_sensors,
    select_critical_readings,
)
from flexhall.cooling.data.live_monitor import (
    LatestReadings,
    build_trial,
    find_last_change_ms,
    list_fresh_sensors,
    list_stale_points,
)
from flexhall.cooling.data.validation import parse_values
from flexhall.cooling.live_campaign import LiveCampaign
from flexhall.diagnostics import Diagnostic
from flexhall.utils.datetimes import parse_timestamp_ms
from flexhall.utils.text import format_list

_MINUTE_MS = 60_000
# After settling, the plant is measured for at least this share of the advice period.
_MIN_MEASUREMENT_SHARE = 0.2
_MIN_POLLS_PER_PERIOD = 20
_MIN_POLLS_PER_STALE_TIMEOUT = 5
_MAX_POLL_INTERVAL_MS = 10_000
_MIN_ADVICE_INTERVAL_MS = _MINUTE_MS


@dataclass(frozen=True)
class SensorSnapshot:
    """The live readings at one time.

    Attributes:
        now_ms: Unix time of the snapshot.
        latest_readings: The latest time and value of each point.
        fresh_sensors: The limits' sensors that are not stale.
        values: Latest values of every input that has been reported, of the fresh sensors, and of
            any stale sensor that was near or past a limit.
        stale_points: Required points that have no fresh reading.
        violating_sensors: The sensors in `values` that violate a limit.
        sensors_near_limit: Those that lie in a limit's guard band.
    """

    now_ms: int
    latest_readings: LatestReadings
    fresh_sensors: list[str]
    values: dict[str, float]
    stale_points: list[str]
    violating_sensors: set[str]
    sensors_near_limit: set[str]


_EMPTY_SNAPSHOT = SensorSnapshot(0, {}, [], {}, [], set(), set())


class AdviceTask:
    """Issues advice on a schedule, and at once when the readings invalidate the last advice.

    The schedule is derived from the stored trials and readings, so it survives a restart.

    Args:
        unknown_age_points: A live view of the points whose latest reading must count as stale.
        publish: Called with each advice and its Unix time.

    Attributes:
        poll_interval_s: How often `issue_advice_if_due` should be called.
        advice: The latest advice, issued at the Unix time `advice_time_s`, or None.
        stale_points: Required points that had no fresh reading at the latest poll.
    """

    def __init__(
        self,
        site: Site,
        unknown_age_points: Collection[str],
        publish: Callable[[Advice, float], None],
    ) -> None:
        self._campaign = LiveCampaign(site)
        self._cooling = site.require_cooling()
        self._unknown_age_points = unknown_age_points
        self._publish = publish
        self._period_ms = _MINUTE_MS * site.serve.advice_minutes
        self._stale_ms = _MINUTE_MS * site.serve.stale_minutes
        self._settle_ms = _MINUTE_MS * self._cooling.settle_minutes
        self._max_advice_age_ms = round(2 * (self._period_ms + self._settle_ms))
        poll_interval_ms = min(
            self._period_ms / _MIN_POLLS_PER_PERIOD,
            self._stale_ms / _MIN_POLLS_PER_STALE_TIMEOUT,
            _MAX_POLL_INTERVAL_MS,
        )
        self.poll_interval_s = poll_interval_ms / 1000
        self.advice: Advice | None = None
        self.advice_time_s = 0.0
        self.stale_points: list[str] = []
        # The conditions under which the latest advice was issued.
        self._advised_violations: set[str] = set()
        self._advised_sensors_near_limit: set[str] = set()
        self._advised_stale_points: list[str] = []
        self._advised_after_error = False

    def issue_advice_if_due(self) -> None:
        """Check the live readings, and issue advice if it is due."""
        snapshot = _EMPTY_SNAPSHOT
        try:
            snapshot = self._read_snapshot(self._campaign)
            self.stale_points = snapshot.stale_points
            if not self._cooling.setpoints:
                return
            if snapshot.stale_points:
                self._advise_with_stale_points(snapshot)
            else:
                self._record_trial_and_advise_if_due(snapshot)
        except Exception as error:
            # Issue the fallback, so that no earlier advice stays in force unmonitored.
            if self._cooling.setpoints and not self._advised_after_error:
                reason = Diagnostic("advice_failed", f"Computing advice failed ({error})")
                advice = self._campaign.create_fallback_advice(reason, snapshot.values)
                self._issue_advice(advice, snapshot, after_error=True)
            raise

    def preview_advice(
        self,
        campaign: LiveCampaign,
        context: Mapping[str, Any],
        current: Mapping[str, Any] | None,
    ) -> Advice:
        """Return advice that is neither stored nor published.

        `context` and `current` (setpoints and sensors) override the live readings. With `current`,
        no point counts as stale, and `context` must be complete.
        `campaign` must not share its database connection with the background task.
        """
        if current is not None:
            return campaign.preview_advice(context, current)
        overrides = parse_values(self._cooling, campaign.get_point_resolver(), context)
        snapshot = self._read_snapshot(campaign, overrides)
        if stale_points := [name for name in snapshot.stale_points if name not in overrides]:
            return self._create_stale_input_advice(campaign, snapshot, stale_points)
        return campaign.preview_advice(snapshot.values, {})

    def close(self) -> None:
        self._campaign.close()

    def _read_snapshot(
        self, campaign: LiveCampaign, overrides: Mapping[str, float] = {}
    ) -> SensorSnapshot:
        cooling = self._cooling
        latest_readings = campaign.get_latest_readings()
        now_ms = round(1000 * time.time())
        stale_points = list_stale_points(cooling, latest_readings, now_ms, self._stale_ms)
        stale_points += [
            name
            for name in latest_readings
            if name in self._unknown_age_points and name not in stale_points
        ]
        fresh_sensors = list_fresh_sensors(cooling, latest_readings, now_ms - self._stale_ms)
        latest_values = {name: reading.value for name, reading in latest_readings.items()}
        sensor_values = {name: latest_values[name] for name in fresh_sensors}
        input_values = {
            name: latest_values[name] for name in cooling.input_names if name in latest_readings
        }
        stale_values = {name: latest_values[name] for name in stale_points if name in latest_values}
        critical_stale_values = select_critical_readings(cooling, stale_values)
        values = input_values | sensor_values | critical_stale_values | dict(overrides)
        return SensorSnapshot(
            now_ms=now_ms,
            latest_readings=latest_readings,
            fresh_sensors=fresh_sensors,
            values=values,
            stale_points=stale_points,
            violating_sensors=set(list_violating_sensors(cooling, values)),
            sensors_near_limit=set(list_sensors_near_limit(cooling, values)),
        )

    def _has_urgent_violation(self, snapshot: SensorSnapshot) -> bool:
        """Return whether a violation is new, or persists a settling time after the last advice."""
        if snapshot.violating_sensors - self._advised_violations:
            return True
        repeat_ms = 1000 * self.advice_time_s + max(self._settle_ms, _MIN_ADVICE_INTERVAL_MS)
        return bool(snapshot.violating_sensors) and snapshot.now_ms >= repeat_ms

    def _has_approached_limit(self, snapshot: SensorSnapshot) -> bool:
        new_sensors = snapshot.sensors_near_limit - self._advised_sensors_near_limit
        is_first = not self._advised_sensors_near_limit
        return bool(new_sensors) and (is_first or self._has_min_interval_passed(snapshot))

    def _has_left_context_range(self, advice: Advice, snapshot: SensorSnapshot) -> bool:
        return self._has_min_interval_passed(snapshot) and not all(
            low <= round_significant_digits(snapshot.values[name]) <= high
            for name, (low, high) in advice.context_range.items()
        )

    def _has_advice_expired(self, snapshot: SensorSnapshot) -> bool:
        expires = self.advice.expires if self.advice else None
        return expires is not None and snapshot.now_ms >= parse_timestamp_ms(expires)

    def _has_min_interval_passed(self, snapshot: SensorSnapshot) -> bool:
        """Limit the rate of advice that noisy readings can trigger."""
        return snapshot.now_ms >= 1000 * self.advice_time_s + _MIN_ADVICE_INTERVAL_MS

    def _is_certification_outdated(self, snapshot: SensorSnapshot) -> bool:
        """Return whether the advice has expired, or the readings have left what it assumed."""
        if self.advice is None:
            return True
        return (
            self._has_advice_expired(snapshot)
            or self._has_approached_limit(snapshot)
            or self._has_left_context_range(self.advice, snapshot)
        )

    def _advise_with_stale_points(self, snapshot: SensorSnapshot) -> None:
        has_changed = (
            self._advised_after_error
            or snapshot.stale_points != self._advised_stale_points
            or snapshot.violating_sensors != self._advised_violations
            or self._has_approached_limit(snapshot)
            or self._has_advice_expired(snapshot)
        )
        if has_changed or self._has_urgent_violation(snapshot):
            advice = self._create_stale_input_advice(
                self._campaign, snapshot, snapshot.stale_points
            )
            self._issue_advice(advice, snapshot)
            self._campaign.store_advice(advice)

    def _create_stale_input_advice(
        self, campaign: LiveCampaign, snapshot: SensorSnapshot, stale_points: list[str]
    ) -> Advice:
        """Return the fallback, unless a sensor is near or past a limit.

        The fallback setpoints may be warmer than the current ones, so the model then responds.
        """
        message = f"There is no fresh reading of {format_list(stale_points)}"
        has_all_inputs = all(name in snapshot.values for name in self._cooling.input_names)
        critical_sensors = snapshot.violating_sensors | snapshot.sensors_near_limit
        if critical_sensors and has_all_inputs:
            advice = campaign.preview_advice(snapshot.values, {})
            if _responds_to_sensors(advice, critical_sensors):
                note = Diagnostic("stale_points", f"{message}.", stale_points=stale_points)
                return replace(advice, notes=[note, *advice.notes])
        reason = Diagnostic("stale_points", message, stale_points=stale_points)
        return campaign.create_fallback_advice(reason, snapshot.values)

    def _record_trial_and_advise_if_due(self, snapshot: SensorSnapshot) -> None:
        window_start_ms = snapshot.now_ms - self._max_advice_age_ms
        last_trial_ms = self._campaign.get_last_trial_ms()
        last_change_ms = find_last_change_ms(
            self._cooling, partial(self._campaign.get_recent_readings, since_ms=window_start_ms)
        )
        settled_ms = last_change_ms + self._settle_ms
        trial_due_ms = max(
            settled_ms + _MIN_MEASUREMENT_SHARE * self._period_ms, last_trial_ms + self._period_ms
        )
        is_trial_due = snapshot.now_ms >= trial_due_ms or self._has_urgent_violation(snapshot)
        if is_trial_due:
            since_ms = max(last_change_ms, last_trial_ms, window_start_ms)
            self._record_trial(snapshot, since_ms, settled_ms)

        has_recovered = self._advised_after_error or bool(self._advised_stale_points)
        # Setpoints that never settle must not keep one advice in force indefinitely.
        is_old = 1000 * self.advice_time_s <= window_start_ms
        if is_trial_due or has_recovered or is_old or self._is_certification_outdated(snapshot):
            self._issue_advice(self._campaign.suggest(snapshot.values), snapshot)

    def _record_trial(self, snapshot: SensorSnapshot, since_ms: int, settled_ms: float) -> None:
        read_series = partial(self._campaign.get_recent_readings, since_ms=since_ms)
        trial = build_trial(
            self._cooling, snapshot.latest_readings, snapshot.fresh_sensors, read_series, settled_ms
        )
        self._campaign.record(trial)

    def _issue_advice(
        self, advice: Advice, snapshot: SensorSnapshot, after_error: bool = False
    ) -> None:
        self.advice = advice
        self.advice_time_s = time.time()
        self._advised_violations = snapshot.violating_sensors
        self._advised_sensors_near_limit = snapshot.sensors_near_limit
        self._advised_stale_points = snapshot.stale_points
        self._advised_after_error = after_error
        self._publish(advice, self.advice_time_s)


def _responds_to_sensors(advice: Advice, sensors: set[str]) -> bool:
    if advice.kind not in ("recover", "hold") or not isinstance(advice.why, Diagnostic):
        return False
    details = advice.why.details
    named_sensors = {*details.get("violating_sensors", ()), *details.get("sensors_near_limit", ())}
    return not sensors.isdisjoint(named_sensors)
