"""Print the README's figure as SVG: power and its target, under the demo's bid.

Usage: python benchmarks/readme_figure.py > docs/images/power.svg
"""

import flexhall
from flexhall.bidding.strategies.report_data import rebuild_search_problem, replay_holdout
from flexhall.reports.bidding.figure_data import FigureDataRecorder
from flexhall.reports.bidding.figures import plot_power


def main():
    site = flexhall.load_site("W4")
    bid = flexhall.bid(site)
    recorder = FigureDataRecorder(site)
    problem = rebuild_search_problem(site, bid, signal=None, state=None)
    replay_holdout(problem, bid, recorder.record_chunk)
    print(plot_power(recorder.select_median_delivery(bid)), end="")


if __name__ == "__main__":
    main()
