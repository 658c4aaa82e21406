"""Follow a bid without changing the cluster, and print what each tick would do."""

import logging
import time

import numpy as np
import pandas as pd

from flexhall.adapters.protocols import ClusterAdapters
from flexhall.bidding.bids import Bid
from flexhall.config import Site
from flexhall.control.controller import Decision
from flexhall.control.journal import Journal
from flexhall.control.queue_monitor import QueueMonitor
from flexhall.control.startup_validation import validate_nodes
from flexhall.utils.text import format_count, format_list

logger = logging.getLogger(__name__)


class DryRunExecutor:
    """An `Executor` that only reads: it writes to neither the cluster nor the journal."""

    def __init__(self, site: Site, adapters: ClusterAdapters, journal: Journal) -> None:
        self.queue_monitor = QueueMonitor(
            adapters.scheduler,
            poll_s=site.follow.poll_s,
            released_job_ids=journal.get_released_job_ids(),
        )
        self._adapters = adapters

    def recover_from_crash(self) -> None:
        pass

    def start(self) -> None:
        self.queue_monitor.refresh_snapshot()
        if self._adapters.power_actuator:
            validate_nodes(self._adapters.power_actuator, self._adapters.scheduler.list_nodes())
        self.queue_monitor.task.start()
        logger.info("Dry run: actions are only shown. Pass --apply to execute them")

    def submit_decision(self, decision: Decision) -> None:
        pass

    def submit_capping_delays(self, running_jobs: pd.DataFrame) -> None:
        pass

    def stop(self) -> None:
        self.queue_monitor.task.stop()

    def close(self) -> None:
        pass


def print_decision(site: Site, bid: Bid | None, signal: float, decision: Decision) -> None:
    """Print one line with the time, the target and the actions of a tick."""
    target = "no target"
    if bid:
        target = f"signal {signal:+.2f}, target {bid.power_kw - bid.reserve_kw * signal:,.2f} kW"
    actions = "; ".join(_describe_actions(site, decision)) or "do nothing"
    print(f"{time.strftime('%H:%M:%S')} {target}: would {actions}", flush=True)


def _describe_actions(site: Site, decision: Decision) -> list[str]:
    actions = []
    if decision.release_job_ids:
        actions.append(f"release {format_list(decision.release_job_ids)}")
    if capped_host_count := int(np.isfinite(decision.host_cap_w).sum()):
        type_caps = [
            f"{job_type.name} {cap_w:.0f} W"
            for job_type, cap_w, running_count in zip(
                site.job_types, decision.type_cap_w, decision.running_job_counts, strict=True
            )
            if running_count and cap_w < job_type.max_power_w
        ]
        actions.append(f"cap {format_count(capped_host_count, 'node')} ({format_list(type_caps)})")
    if decision.standby_node_count:
        actions.append(f"run {format_count(decision.standby_node_count, 'standby job')}")
    return actions
