"""Serve the example cluster, and a simulated plant that follows the advice."""

import logging
import time
from pathlib import Path

import numpy as np

from flexhall.bidding.timeseries.synthetic_signal import synthetic_signal
from flexhall.config import Site, load_site
from flexhall.cooling.data.readings import Reading
from flexhall.cooling.example import (
    generate_contexts,
    generate_example_site_log,
    record_advised_trials,
)
from flexhall.cooling.live_campaign import LiveCampaign
from flexhall.cooling.plant import Plant
from flexhall.service.server import serve
from flexhall.utils.arrays import FloatArray
from flexhall.utils.periodic_task import PeriodicTask

logger = logging.getLogger(__name__)

# The demo starts with past trials, so that there are savings to show.
_PAST_TRIAL_COUNT = 60
_PAST_TRIAL_INTERVAL_S = 4 * 3600
_SIGNAL_HOURS = 96


def serve_demo(directory: Path, port: int) -> None:
    """Run `serve` on the examples, with the database, the signal and the bids in `directory`."""
    site = _build_demo_site(directory)
    trial_ages_s = _PAST_TRIAL_INTERVAL_S * np.arange(_PAST_TRIAL_COUNT, 0, -1, dtype=np.float64)
    trial_times_s = time.time() - trial_ages_s
    logger.info("Generating the example plant's history: two years of log and ten days of trials")
    with LiveCampaign(site) as campaign:
        campaign.ingest(generate_example_site_log(Plant(), end_s=trial_times_s[0] - 3600))
        record_advised_trials(campaign, Plant(), trial_times_s)
        plant_task = _create_plant_simulation_task(campaign, trial_times_s)
        plant_task.start()
        try:
            serve(site, port=port)
        finally:
            plant_task.stop()


def _build_demo_site(directory: Path) -> Site:
    """Combine the examples W4 and plant, and shorten the cooling periods to seconds."""
    cooling = load_site("plant").require_cooling().model_dump(exclude_unset=True)
    signal_path = directory / "example_signal.csv"
    _write_example_signal(signal_path)
    overrides = {
        "name": "demo",
        "cooling": cooling | {"database": str(directory / "plant.db"), "settle_minutes": 0.1},
        "serve": {
            "advice_minutes": 0.5,
            "stale_minutes": 0.25,
            "bids": str(directory / "bids"),
            "signal": str(signal_path),
        },
    }
    return Site.model_validate(load_site("W4").model_dump(exclude_unset=True) | overrides)


def _write_example_signal(path: Path) -> None:
    """Write a synthetic signal, which stands in for the grid's as the plant does for a real one."""
    signal = synthetic_signal(_SIGNAL_HOURS)
    rows = [
        f"{index * signal.period_s:.0f},{value:.4f}\n"
        for index, value in enumerate(signal.values.tolist())
    ]
    path.write_text("time_s,signal\n" + "".join(rows), encoding="utf-8")


def _create_plant_simulation_task(
    campaign: LiveCampaign, trial_times_s: FloatArray
) -> PeriodicTask:
    """Create a task that applies the latest advice and stores readings, once a second."""
    rng = np.random.default_rng(0)
    past_contexts = generate_contexts(trial_times_s, np.random.default_rng(0))
    context = {name: values[-1] for name, values in past_contexts.items()}

    def simulate_and_store_readings() -> None:
        context["it_load_kw"] += rng.normal(0, 1)
        inputs = campaign.get_last_advised_setpoints() | context
        values = inputs | Plant().run(inputs, rng)
        now_ms = round(1000 * time.time())
        campaign.append_readings(
            [Reading(name, now_ms, float(value)) for name, value in values.items()]
        )

    return PeriodicTask("Simulating the plant", simulate_and_store_readings, interval_s=1)
