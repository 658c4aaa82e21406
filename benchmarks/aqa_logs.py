"""Compare the `aqa` policy's deadline verdicts with the logs of its authors' simulator.

The authors' runs last three hours from an empty cluster, on a slow signal with a standard deviation
near 0.4. Their logs omit that signal, so another slow one is centred and scaled to match it.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from bidding_inputs import reshape_into_windows
from common import print_header, print_row

import flexhall

RUN_DURATION_S = 3 * 3600
SIGNAL_STD = 0.4
MAX_LATE_SHARE = 0.1


def build_rescaled_windows(signal):
    """Cut the signal into runs, each with mean 0 and `SIGNAL_STD` before clipping."""
    windows = reshape_into_windows(signal, RUN_DURATION_S)
    z_scores = (windows - windows.mean(axis=1, keepdims=True)) / windows.std(axis=1, keepdims=True)
    return [
        flexhall.Signal(np.clip(SIGNAL_STD * window, -1, 1), signal.period_s) for window in z_scores
    ]


def simulate_verdicts(site, log, signals):
    """Return, for the bid in each row of `log`, whether every job type meets its deadline limit."""
    verdicts = np.zeros(len(log), bool)
    for row_index, weights in enumerate(log.filter(regex=r"^weight\d").to_numpy()):
        bid = flexhall.Bid(
            power_kw=log["P"][row_index] / 1e3,
            reserve_kw=log["R"][row_index] / 1e3,
            policy="aqa",
            weights=dict(zip(site.type_names, weights, strict=True)),
        )
        signal = signals[row_index % len(signals)]
        outcome = flexhall.simulate(site, bid, signal, warmup_hours=0, seed=row_index, threads=1)
        verdicts[row_index] = max(outcome.late_share.values()) <= MAX_LATE_SHARE
    return verdicts


def print_agreement_row(log_path, signals):
    site = flexhall.load_site(log_path.name.split("_")[0])
    log = pd.read_csv(log_path)
    logged_verdicts = (log.filter(regex=r"^prob\d") <= MAX_LATE_SHARE).all(axis=1).to_numpy()
    simulated_verdicts = simulate_verdicts(site, log, signals)
    print_row(
        site.name,
        str(len(log)),
        f"{logged_verdicts.mean():.0%}",
        f"{simulated_verdicts.mean():.0%}",
        f"{np.mean(simulated_verdicts == logged_verdicts):.1%}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, help="directory of the W*_500_servers.csv logs")
    parser.add_argument("signal", type=Path, help="a slow regulation signal, such as PJM's RegA")
    arguments = parser.parse_args()

    signals = build_rescaled_windows(flexhall.read_signal(arguments.signal))
    print_header(
        "Mix",
        "Rows",
        "At most 10% late, authors' simulator",
        "At most 10% late, flexhall",
        "Same verdict",
    )
    for log_path in sorted(arguments.logs.glob("W*_500_servers.csv")):
        print_agreement_row(log_path, signals)


if __name__ == "__main__":
    main()
