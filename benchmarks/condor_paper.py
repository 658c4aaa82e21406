"""Reproduce Table 1 and Figure 3 of the CONDOR paper (Clark et al., HotCarbon 2024).

Each method bids on the signal's first four days, and every bid is simulated on the other days.
The paper gives no weights for CONDOR's bids, so those use the weights of AQA's.
"""

import argparse
from functools import partial

import matplotlib as mpl
import numpy as np
import pandas as pd
from bidding_inputs import HOLDOUT_SEED, override_cluster, split_signal
from common import (
    TimedCall,
    format_true_count,
    measure_median_s,
    print_header,
    print_row,
    time_call,
)
from matplotlib.figure import Figure

import flexhall
from flexhall.bidding import paper_objective

# Options of `flexhall.bid`, by label. The paper validates no bid, so its methods skip validation.
METHOD_OPTIONS = {
    "`aqa`": {"method": "aqa", "check": False},
    "`condor`": {"method": "condor", "check": False},
    "`condor`, validated": {"method": "condor"},
    "`anneal`": {"method": "anneal", "check": False},
    "`verified`": {},
}
REFERENCE_LABEL = "`aqa`"  # costs are normalized by this method's
SLOW_METHODS = ("aqa", "anneal")  # timed once, without a warm-up
REPEAT_COUNT = 5
SERVER_COUNTS = (64, 100, 500, 1000, 10_000, 100_000)


def time_bid(site, signal, options):
    compute_bid = partial(flexhall.bid, site, signal, **options)
    if options.get("method") in SLOW_METHODS:
        return time_call(compute_bid)
    return TimedCall(compute_bid(), measure_median_s(compute_bid, REPEAT_COUNT))


def build_published_bids(site, published_row):
    """Return the paper's two bids for one job mix, each with its published time, by label."""
    weights = dict(zip(site.type_names, map(float, published_row.aqa_weights.split()), strict=True))
    build_bid = partial(flexhall.Bid, policy="aqa", weights=weights)
    aqa_bid = build_bid(published_row.aqa_power_kw, published_row.aqa_reserve_kw)
    condor_bid = build_bid(published_row.condor_power_kw, published_row.condor_reserve_kw)
    return {
        "AQA, published": TimedCall(aqa_bid, 60 * published_row.aqa_minutes),
        "CONDOR, published": TimedCall(condor_bid, published_row.condor_seconds),
    }


def evaluate_bid(site, bid, signal):
    """Simulate a bid, and return the paper's metrics along with flexhall's."""
    outcome = flexhall.simulate(site, bid, signal, seed=HOLDOUT_SEED)
    late_shares = np.array(list(outcome.late_share.values()))
    return {
        "power_kw": bid.power_kw,
        "reserve_kw": bid.reserve_kw,
        "cost_usd": paper_objective.compute_cost_usd(
            bid.power_kw, bid.reserve_kw, outcome.tracking_error_kw, late_shares
        ),
        "violation_share": np.mean(late_shares > paper_objective.MAX_LATE_SHARE),
        "saving_share": outcome.saving_share,
        "is_feasible": outcome.feasible,
    }


def compare_methods(split, published_bids, method_options):
    """Return the metrics of every bid, indexed by method label and job mix."""
    records = []
    for published_row in published_bids.itertuples():
        site = flexhall.load_site(published_row.mix)
        timed_bids = build_published_bids(site, published_row)
        for label, options in method_options.items():
            timed_bids[label] = time_bid(site, split.training, options)
        for label, (bid, duration_s) in timed_bids.items():
            record = {"method": label, "mix": published_row.mix, "duration_s": duration_s}
            records.append(record | evaluate_bid(site, bid, split.holdout))
    results = pd.DataFrame(records).set_index(["method", "mix"])
    costs_usd = results["cost_usd"]
    return results.assign(normalized_cost=costs_usd.div(costs_usd[REFERENCE_LABEL], level="mix"))


def print_means_by_method(results):
    print_header("Bid", "Seconds", "Cost", "Norm. Cost", "% Violation", "Saving", "Feasible")
    for label, method_results in results.groupby("method", sort=False):
        means = method_results.mean()
        rounded_duration_s = float(f"{means.duration_s:.3g}")
        print_row(
            label,
            f"{rounded_duration_s:,g}",
            f"${means.cost_usd:.1f}",
            f"{means.normalized_cost:.2f}",
            f"{means.violation_share:.1%}",
            f"{means.saving_share:.1%}",
            format_true_count(method_results["is_feasible"]),
        )


def print_results_by_mix(results):
    print_header("P, R; Norm. Cost; % Violation", *results.index.unique("mix"))
    for label, method_results in results.groupby("method", sort=False):
        cells = (
            f"{result.power_kw:.1f}, {result.reserve_kw:.1f}; {result.normalized_cost:.2f}; "
            f"{result.violation_share:.0%}"
            for result in method_results.itertuples()
        )
        print_row(label, *cells)


def measure_scaling(signal):
    """Print and return each method's time for a bid on W4, at each of `SERVER_COUNTS`."""
    sites = [override_cluster(flexhall.load_site("W4"), servers=count) for count in SERVER_COUNTS]
    print_header("Seconds", *(f"{count:,} servers" for count in SERVER_COUNTS))
    durations_by_method = {}
    for label, options in METHOD_OPTIONS.items():
        durations_s = [time_bid(site, signal, options).duration_s for site in sites]
        print_row(label, *(f"{duration_s:.3g}" for duration_s in durations_s))
        durations_by_method[label] = durations_s
    return durations_by_method


def plot_scaling(durations_by_method, output_path):
    # The fixed salt and the empty metadata make the SVG file reproducible.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "flexhall"}):
        figure = Figure(figsize=(7.5, 3.4), layout="constrained")
        axes = figure.subplots()
        for label, durations_s in durations_by_method.items():
            axes.loglog(SERVER_COUNTS, durations_s, marker="o", label=label.replace("`", ""))
        axes.set(xlabel="servers", ylabel="seconds for a bid", ylim=(0.01, 100))
        axes.spines[["top", "right"]].set_visible(False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:,g}")
        figure.legend(loc="outside right upper", frameon=False)
        figure.savefig(output_path, metadata={"Date": None, "Creator": None, "Type": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("signal", help="regulation signal file")
    parser.add_argument("table", help="CSV file of the bids in the paper's Table 1")
    parser.add_argument("figure", help="SVG file to write")
    parser.add_argument("--paper-model", help="surrogate that was trained with --preset paper")
    arguments = parser.parse_args()

    split = split_signal(flexhall.read_signal(arguments.signal))
    method_options = dict(METHOD_OPTIONS)
    if arguments.paper_model:
        model = flexhall.load_model(arguments.paper_model)
        method_options["`condor`, paper's recipe"] = METHOD_OPTIONS["`condor`"] | {"model": model}
    results = compare_methods(split, pd.read_csv(arguments.table), method_options)
    print_means_by_method(results)
    print_results_by_mix(results)
    plot_scaling(measure_scaling(split.training), arguments.figure)


if __name__ == "__main__":
    main()
