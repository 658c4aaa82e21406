"""Compute a campaign's status and savings from its stored data."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from flexhall.cooling.data.readings import ReadingTable
from flexhall.cooling.storage.repository import CampaignRepository
from flexhall.cooling.storage.rows import StoredAdvice
from flexhall.cooling.workflows.advising import select_new_live_values
from flexhall.cooling.workflows.training import read_and_summarize_log
from flexhall.utils.datetimes import TimeLike, parse_timestamp_ms

if TYPE_CHECKING:
    from flexhall.cooling.analysis.savings import Savings
    from flexhall.cooling.analysis.status import Status


def report_status(repository: CampaignRepository) -> Status:
    from flexhall.cooling.analysis.status import compute_status

    history = repository.read_trial_history()
    kinds_by_id = {advice.id: advice.fields["kind"] for advice in history.advice}
    advice_kinds = [
        None if trial.advice_id is None else kinds_by_id.get(trial.advice_id)
        for trial in history.trials
    ]
    log = read_and_summarize_log(repository)
    snapshot = repository.read_advice_snapshot(time=None, max_trial_count=1)
    return compute_status(
        repository.site,
        summary=log.summary,
        log=log.table,
        cleaned_log=log.cleaned,
        trials=history.table,
        advice_kinds=advice_kinds,
        live_values=select_new_live_values(repository.cooling, snapshot, log.summary),
        now_s=snapshot.time_ms / 1000,
    )


def report_savings(
    repository: CampaignRepository, since: TimeLike | None, *, alternating: bool
) -> Savings:
    """Compute the savings from `since`: by default the first trial, or else the first advice."""
    from flexhall.cooling.analysis.savings import compute_savings

    history = repository.read_trial_history()
    if since is not None:
        since_s = parse_timestamp_ms(since, repository.site.timezone) / 1000
    elif history.trials:
        since_s = history.trials[0].time_ms / 1000
    elif history.advice:
        since_s = history.advice[0].time_ms / 1000
    else:
        since_s = math.inf
    return compute_savings(
        repository.site,
        repository.read_log(),
        history.table,
        _tabulate_advised_changes(repository.cooling.setpoint_names, history.advice),
        since_s,
        alternating=alternating,
    )


def _tabulate_advised_changes(names: list[str], records: list[StoredAdvice]) -> ReadingTable:
    """Tabulate the setpoints of each advice that changes any."""
    changes = [
        record
        for record in sorted(records, key=lambda record: record.time_ms)
        if any(record.fields["changes"].values())
    ]
    columns = {
        name: np.array([record.fields["setpoints"].get(name, np.nan) for record in changes])
        for name in names
    }
    return ReadingTable(np.array([record.time_ms for record in changes]) / 1000, columns)
