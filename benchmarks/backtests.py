"""Backtest under the program `flat`: the example sites, or else random sites and job logs."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from bidding_inputs import CPU_SITE_NAMES, GPU_SITE_NAMES, import_site_until, sample_site
from common import format_true_count, print_header, print_row, time_call

import flexhall

COLUMN_NAMES = (
    "Site",
    "Saving",
    "Capping alone",
    "`aqa`",
    "Blocks with reserve",
    "Late share of the worst type",
    "Time off target",
    "PJM score",
    "Jobs killed",
    "Verdict",
    "Seconds",
)


def format_comparison(comparison):
    if comparison is None:
        return ""
    saving = f"{comparison.saving_share:.1%}"
    return saving if comparison.feasible else f"{saving} ({comparison.verdict})"


def run_backtest(label, site, signal, **options):
    """Print one row. `options` are passed to `flexhall.backtest`."""
    backtest, duration_s = time_call(flexhall.backtest, site, signal, **options)
    print_row(
        label,
        f"{backtest.saving_share:.1%}",
        format_comparison(backtest.comparisons.get("capping alone")),
        format_comparison(backtest.comparisons.get("aqa")),
        format_true_count([block.reserve_kw > 0 for block in backtest.blocks]),
        f"{max(backtest.late_share.values()):.1%}",
        f"{backtest.tracking_miss_share:.1%}",
        f"{backtest.score:.3f}" if backtest.score else "",
        str(backtest.jobs_killed),
        "; ".join(backtest.reasons) or "feasible",
        f"{duration_s:.0f}",
    )


def run_log_backtest(log_path, signal, extend_time_limits, threads):
    """Import the first half of the log, and replay the second half from its start."""
    log = flexhall.read_jobs(log_path)
    midpoint_s = log["submit_s"][-1] / 2
    second_half = log.select_since(midpoint_s)
    with TemporaryDirectory() as directory:
        site = import_site_until(log_path, midpoint_s, directory, extend_time_limits)
        run_backtest(log_path.name, site, signal, jobs=second_half, compare=False, threads=threads)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("signal", help="regulation signal file")
    parser.add_argument("--random", type=int, default=0, help="number of random sites")
    parser.add_argument(
        "--log", type=Path, action="append", default=[], help="SWF job log (repeatable)"
    )
    parser.add_argument("--extend-time-limits", action="store_true", help="when importing a log")
    parser.add_argument("--threads", type=int, help="threads for each backtest")
    arguments = parser.parse_args()

    signal = flexhall.read_signal(arguments.signal)
    threads = arguments.threads
    print_header(*COLUMN_NAMES)
    for log_path in arguments.log:
        run_log_backtest(log_path, signal, arguments.extend_time_limits, threads)
    for seed in range(arguments.random):
        run_backtest(f"random {seed}", sample_site(seed), signal, compare=False, threads=threads)
    if not arguments.log and not arguments.random:
        for name in (*CPU_SITE_NAMES, *GPU_SITE_NAMES):
            run_backtest(name, flexhall.load_site(name), signal, threads=threads)


if __name__ == "__main__":
    main()
