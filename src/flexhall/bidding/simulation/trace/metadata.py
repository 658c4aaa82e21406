"""A trace's run.json: the site, the bid, and how the run was evaluated."""

import datetime as dt
import json
from dataclasses import dataclass
from importlib.metadata import version
from itertools import pairwise
from typing import Any

import numpy as np

from flexhall.bidding.bids import Bid, serialize_bid
from flexhall.bidding.evaluation.references import ArrivalReference, JobReference, UncappedReference
from flexhall.bidding.evaluation.windows import EvaluationWindow, SingleInterval, WholeRun
from flexhall.bidding.simulation.run_layout import IntervalLayout, RunLayout
from flexhall.config import Site, validate_section
from flexhall.utils.arrays import FloatArray
from flexhall.utils.files import PathLike

FORMAT_VERSION = 2


@dataclass(frozen=True)
class BacktestCharges:
    """A backtest's charges that cannot be recomputed from the CSV files of its trace."""

    demand_usd: FloatArray  # by chunk, on each calendar month's measured peak
    baseline_usd: FloatArray  # by chunk, the cost of the run with no demand response
    unfinished_usd: float  # for the work left at the end


@dataclass(frozen=True)
class EvaluationRecord:
    """What `settle` needs, beside the CSV files, to repeat a simulated run's evaluation."""

    layout: RunLayout
    reference: JobReference
    window: EvaluationWindow
    killed_job_count: int
    first_chunk_arrived_node_s: float  # in jobs.csv, a state's newest jobs look like arrivals
    backtest_charges: BacktestCharges | None = None


def format_run_metadata(
    site: Site, bid: Bid | None, start_s: float | None, **run_fields: object
) -> str:
    """Return the text of run.json. `run_fields` become its top-level keys.

    `start_s` is the Unix time of the first tick, or None if the run has no dates.
    """
    if start_s is not None:
        run_fields["start"] = dt.datetime.fromtimestamp(start_s, dt.UTC).isoformat()
    site_fields = site.model_dump(exclude={"cooling", "mqtt", "serve", "follow"})
    market_fields = site_fields["market"]
    if "rules" in market_fields:  # the unset rules come from the program
        market_fields["rules"] = site.market.rules.model_dump(exclude_unset=True)
    metadata = {
        "format_version": FORMAT_VERSION,
        "version": version("flexhall"),
        **run_fields,
        "market_defaults": sorted(market_fields.keys() - site.market.model_fields_set),
        "site": site_fields,
        "bid": None if bid is None else serialize_bid(bid),
    }
    return json.dumps(metadata, indent=2) + "\n"


def parse_site(metadata: dict[str, Any], source: PathLike) -> Site:
    """Return the traced site, with default market keys unset so that notes call them assumed."""
    default_keys = metadata.get("market_defaults", [])
    market_items = metadata["site"]["market"].items()
    market = {key: value for key, value in market_items if key not in default_keys}
    return validate_section(Site, metadata["site"] | {"market": market}, source)


def serialize_evaluation(record: EvaluationRecord) -> dict[str, Any]:
    layout = record.layout
    stored: dict[str, Any] = {
        "chunk_boundary_ticks": [0, *(ticks.stop for ticks in layout.chunks)],
        "bid_start_tick": layout.bid_ticks.start,
        "bid_stop_tick": layout.bid_ticks.stop,
        "second_half_start_tick": layout.second_half_start_tick,
        "jobs_killed": record.killed_job_count,
        "first_chunk_arrived_node_s": record.first_chunk_arrived_node_s,
    }
    if isinstance(record.reference, UncappedReference):
        stored["uncapped"] = {
            "late_share": record.reference.late_share.tolist(),
            "wait_s": record.reference.wait_s,
            "run_s": record.reference.run_s,
            "processed_node_s": record.reference.processed_node_s,
        }
    if isinstance(record.window, SingleInterval):
        stored["interval"] = {
            "min_run_hours": record.window.min_run_hours,
            "unavoidably_late_jobs": record.window.unavoidably_late_jobs.tolist(),
        }
    if charges := record.backtest_charges:
        stored["backtest"] = {
            "demand_usd": charges.demand_usd.tolist(),
            "baseline_usd": charges.baseline_usd.tolist(),
            "unfinished_usd": charges.unfinished_usd,
        }
    return stored


def parse_evaluation(stored: dict[str, Any], period_s: float, type_count: int) -> EvaluationRecord:
    """Invert `serialize_evaluation`. Raises `ValueError` if the values are inconsistent."""
    layout_type = IntervalLayout if "interval" in stored else RunLayout
    layout = layout_type(
        period_s=period_s,
        chunks=[range(*pair) for pair in pairwise(stored["chunk_boundary_ticks"])],
        bid_ticks=range(stored["bid_start_tick"], stored["bid_stop_tick"]),
        second_half_start_tick=int(stored["second_half_start_tick"]),
    )
    chunk_starts = [ticks.start for ticks in layout.chunks]
    if not all(layout.chunks) or chunk_starts[0] or layout.bid_ticks.start not in chunk_starts:
        raise ValueError("chunk_boundary_ticks must rise from 0, and include bid_start_tick")
    if not layout.bid_ticks or layout.second_half_start_tick not in chunk_starts:
        raise ValueError("bid_stop_tick or second_half_start_tick is out of range")
    reference: JobReference = ArrivalReference()
    if uncapped := stored.get("uncapped"):
        reference = UncappedReference(
            late_share=np.array(uncapped["late_share"], float).reshape(type_count),
            wait_s=float(uncapped["wait_s"]),
            run_s=float(uncapped["run_s"]),
            processed_node_s=float(uncapped["processed_node_s"]),
        )
    window: EvaluationWindow = WholeRun()
    if interval := stored.get("interval"):
        late_jobs = np.array(interval["unavoidably_late_jobs"], float).reshape(type_count)
        end_s = layout.bid_ticks.stop * period_s
        window = SingleInterval(end_s, float(interval["min_run_hours"]), late_jobs)
    charges = None
    if backtest := stored.get("backtest"):
        charges = BacktestCharges(
            demand_usd=np.array(backtest["demand_usd"], float).reshape(len(layout.chunks)),
            baseline_usd=np.array(backtest["baseline_usd"], float).reshape(len(layout.chunks)),
            unfinished_usd=float(backtest["unfinished_usd"]),
        )
    return EvaluationRecord(
        layout,
        reference,
        window,
        int(stored["jobs_killed"]),
        float(stored["first_chunk_arrived_node_s"]),
        charges,
    )
