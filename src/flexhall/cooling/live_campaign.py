"""The service's interface to a campaign: streamed readings and background retraining."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from flexhall.cooling.advisor.advice import Advice
from flexhall.cooling.campaign import Campaign
from flexhall.cooling.data.point_resolver import PointResolver
from flexhall.cooling.data.readings import LatestReading, Reading, ReadingSeries
from flexhall.cooling.workflows import advising, training


class LiveCampaign(Campaign):
    """A campaign with the additional operations that a long-running process needs."""

    # Readings

    def append_readings(self, readings: Iterable[Reading]) -> None:
        """Store live readings without training. The models use them after `retrain_models`."""
        self._repository.append_live_readings(readings)

    def get_point_resolver(self) -> PointResolver:
        return self._repository.create_point_resolver()

    def get_latest_readings(self) -> dict[str, LatestReading]:
        """Return each point's latest reading, omitting setpoints that have no live reading."""
        return self._repository.read_latest_readings()

    def get_recent_readings(self, name: str, since_ms: int) -> ReadingSeries:
        return self._repository.read_series_since(name, since_ms)

    # Trials and advice

    def get_last_trial_ms(self) -> int:
        """Return the time of the last trial, or 0 if there is none."""
        trial = self._repository.read_last_trial()
        return trial.time_ms if trial else 0

    def preview_advice(self, context: Mapping[str, Any], current: Mapping[str, Any]) -> Advice:
        """Compute advice without storing it."""
        return advising.preview_advice(self._repository, context, current)

    def create_fallback_advice(self, reason: str, current: Mapping[str, float]) -> Advice:
        """Advise the fallback setpoints. `reason` starts the explanation, with no final period."""
        return advising.create_fallback_advice(self._repository.cooling, reason, current)

    def store_advice(self, advice: Advice) -> None:
        """Store advice that did not come from `suggest`."""
        self._repository.store_unversioned_advice(advice)

    def get_last_advised_setpoints(self) -> dict[str, float]:
        advice = self._repository.read_last_advice()
        return advice.fields["setpoints"] if advice else {}

    # Models

    def get_training_lag_s(self) -> float:
        """Return how far the power readings extend beyond the models' training data."""
        meter_name = self._repository.cooling.power_column_names[0]
        latest_power = self.get_latest_readings().get(meter_name)
        latest_power_s = latest_power.time_ms / 1000 if latest_power else 0
        training_readings = training.load_or_train_summary(self._repository).sample_readings
        return latest_power_s - float(training_readings.times_s.max(initial=0))

    def retrain_models(self) -> None:
        training.retrain_log_summary(self._repository)

    def warm_up_models(self) -> None:
        """Train and JIT-compile the models now, so that the first advice is not delayed."""
        readings = training.load_or_train_summary(self._repository).sample_readings
        cooling = self._repository.cooling
        if not cooling.setpoints:
            return
        latest = {name: readings.get_latest_value(name) for name in cooling.context}
        context = {name: 0 if math.isnan(value) else value for name, value in latest.items()}
        self.preview_advice(context, current={})
