"""Build the log summary, which holds the trained networks, and keep its cache current."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from flexhall.cooling.data.cleaning import CleanedReadings, clean_readings
from flexhall.cooling.data.readings import ReadingTable
from flexhall.cooling.storage.repository import CampaignRepository

if TYPE_CHECKING:
    from flexhall.cooling.advisor.log_summary import LogSummary


class SummarizedLog(NamedTuple):
    """The aligned log, its valid readings, and the summary that the advisor uses."""

    table: ReadingTable
    cleaned: CleanedReadings
    summary: LogSummary


def load_or_train_summary(repository: CampaignRepository) -> LogSummary:
    """Return the cached summary, or read the log and train on it."""
    return repository.read_log_summary() or read_and_summarize_log(repository).summary


def read_and_summarize_log(repository: CampaignRepository) -> SummarizedLog:
    """Read and clean the log, and train on it unless its summary is cached."""
    from flexhall.cooling.advisor.log_summary import build_log_summary

    # Read the key first, so that a concurrent ingest cannot give this summary a newer key.
    key = repository.read_summary_key()
    table = repository.read_log()
    cleaned = clean_readings(repository.cooling, table)
    summary = repository.read_log_summary()
    if summary is None:
        summary = build_log_summary(repository.cooling, table, cleaned)
        repository.store_log_summary(key, summary)
    return SummarizedLog(table, cleaned, summary)


def retrain_log_summary(repository: CampaignRepository) -> None:
    """Train on the log including its live readings. Until then, advice uses the old summary."""
    from flexhall.cooling.advisor.log_summary import build_log_summary

    key = repository.read_summary_key()
    table = repository.read_log()
    cleaned = clean_readings(repository.cooling, table)
    repository.store_retrained_summary(key, build_log_summary(repository.cooling, table, cleaned))
