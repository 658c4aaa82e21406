"""Compare `Campaign.savings` with the known true saving on variants of the example plant."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import format_true_count, print_header, print_row

import flexhall
from flexhall.cooling.analysis.savings import Savings
from flexhall.cooling.example import generate_example_site_log
from flexhall.cooling.plant import Plant

END_S = 1_750_032_000 - 3600  # the last hour of a day in UTC
BASELINE_DAYS = 90
TRIAL_DAYS = 40
OPERATOR_STD_SHARES = {"Constant": 0, "Varying": 0.1}
UNRELATED_FALL_SHARE = 0.1


class Outcome(NamedTuple):
    true_share: float
    savings: Savings


def follow_advice(campaign, plant, operator_log, advised_interval_days, rng):
    """Return `operator_log` with advice applied on some days, and the true saving on those days.

    As in the service, every day has a trial and an advice, whether or not the advice is applied.
    """
    cooling = campaign.site.cooling
    setpoints = None
    days = []
    advised_power = 0
    operator_power = 0
    for day_index in range(TRIAL_DAYS):
        day = operator_log.iloc[24 * day_index : 24 * (day_index + 1)].copy()
        context = day[cooling.context].mean().to_dict()
        is_advised = day_index % advised_interval_days == 0
        current = setpoints if is_advised else days[-1][cooling.setpoint_names].iloc[-1].to_dict()
        advice = campaign.suggest(context, current, time=day["time"].iloc[0])
        if is_advised:
            setpoints = advice.setpoints
            inputs = {name: day[name].to_numpy() for name in cooling.input_names}
            operator_power += plant.run(inputs)["cooling_kw"].sum()
            inputs |= {name: np.full(len(day), value) for name, value in setpoints.items()}
            advised_power += plant.run(inputs)["cooling_kw"].sum()
            day = day.assign(**inputs, **plant.run(inputs, rng))
        campaign.record(day.iloc[12].drop("time").to_dict(), day["time"].iloc[12])
        days.append(day)
    return pd.concat(days), 1 - advised_power / operator_power


def run_experiment(design, operator_std_share, seed):
    plant = Plant.variant(seed)
    end_s = END_S + seed * 73 * 86_400 - 2 * 365 * 86_400  # each seed has another season
    row_count = 24 * (BASELINE_DAYS + TRIAL_DAYS)
    log = generate_example_site_log(plant, end_s, row_count, operator_std_share, seed)
    later_log = log.iloc[24 * BASELINE_DAYS :]
    with TemporaryDirectory() as directory:
        site = flexhall.load_site("plant").replace_database(Path(directory, "plant.db"))
        with flexhall.Campaign(site) as campaign:
            if design == "No advice":
                true_share = 0
                log.loc[later_log.index, "cooling_kw"] *= 1 - UNRELATED_FALL_SHARE
                campaign.ingest(log)
            else:
                campaign.ingest(log.iloc[: 24 * BASELINE_DAYS])
                interval_days = 2 if design == "Alternate days" else 1
                rng = np.random.default_rng(seed)
                later_log, true_share = follow_advice(
                    campaign, plant, later_log, interval_days, rng
                )
                campaign.ingest(later_log)
            since = later_log["time"].iloc[0]
            savings = campaign.savings(since, alternating=design == "Alternate days")
    return Outcome(true_share, savings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed_count", type=int, nargs="?", default=5)
    seed_count = parser.parse_args().seed_count

    print_header(
        "Advice applied",
        "Operator's setpoints",
        "True saving",
        "Estimate",
        "Largest error",
        "Interval covers",
        "Established",
    )
    for design in ("Alternate days", "Every day", "No advice"):
        for operator_name, std_share in OPERATOR_STD_SHARES.items():
            outcomes = [run_experiment(design, std_share, seed) for seed in range(seed_count)]
            true_shares = np.array([outcome.true_share for outcome in outcomes])
            estimates = [outcome.savings.saving_share for outcome in outcomes]
            shares, lows, highs = np.transpose(
                [(estimate.expected, estimate.low, estimate.high) for estimate in estimates]
            )
            print_row(
                design,
                operator_name,
                f"{true_shares.mean():.1%}",
                f"{shares.mean():.1%}",
                f"{np.abs(shares - true_shares).max():.1%}",
                format_true_count((lows < true_shares) & (true_shares < highs)),
                format_true_count([outcome.savings.established for outcome in outcomes]),
            )


if __name__ == "__main__":
    main()
