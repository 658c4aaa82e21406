"""Add tables to the stored log, and report what was stored and dropped."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from flexhall.config import CoolingConfig
from flexhall.cooling.analysis.log_quality import LogStatistics, assess_log_quality
from flexhall.cooling.storage.repository import CampaignRepository
from flexhall.cooling.workflows.training import read_and_summarize_log
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.utils.spelling import find_closest_name
from flexhall.utils.text import format_count, format_list

if TYPE_CHECKING:
    from flexhall.cooling.data.log_reader import ParsedLog
    from flexhall.tables import TableSource

_MAX_SPELLING_CANDIDATES = 2000


@dataclass(frozen=True)
class Intake:
    """The result of `Campaign.ingest`.

    Attributes:
        tables: Number of files, sheets and DataFrames that had readings.
        rows: Number of rows read from them.
        added_readings: Number of new readings stored.
        repeated_readings: Number of readings whose point and time were already stored, or occur
            twice in the input.
        differing_readings: Number of the repeated readings whose value differs. The first value
            is kept.
        rows_without_time: Number of rows dropped for having no timestamp, such as units and totals.
        unreadable_cells: Number of text cells, such as "Comm Fail", in each column that has any.
        unused_columns: Columns and points that the site file does not name.
        skipped_tables: Files and sheets with no reading of any point that the site file names.
        log: Statistics of the whole stored log, after this ingest.
        notes: Corrections made while parsing, damaged data that was replaced, live readings that
            were kept, and points that the log still lacks.
    """

    tables: int
    rows: int
    added_readings: int
    repeated_readings: int
    differing_readings: int
    rows_without_time: int
    unreadable_cells: dict[str, int]
    unused_columns: list[str]
    skipped_tables: list[str]
    log: LogStatistics
    notes: list[str]


def ingest_sources(
    repository: CampaignRepository, sources: Iterable[TableSource], *, replace: bool
) -> Intake:
    """Parse `sources`, store their readings in one transaction, and train on the updated log."""
    from flexhall.cooling.data.log_reader import parse_log_sources

    parsed = parse_log_sources(repository.site, sources, repository.create_point_resolver())
    _validate_has_readings(repository.cooling, parsed)
    counts_by_point = repository.insert_log(parsed.drain_series(), replace=replace)
    stored_log = read_and_summarize_log(repository)
    log_quality = assess_log_quality(repository.site, stored_log.table, stored_log.cleaned)

    notes = list(parsed.notes)
    if blocks := [block for counts in counts_by_point for block in counts.replaced_blocks]:
        message = (
            f"Replaced damaged data: {format_list(blocks)}. If another file covers the same days, "
            "ingest it again too."
        )
        notes.append(Diagnostic("replaced_damaged_blocks", message, blocks=blocks))
    if replace and (live_count := repository.count_live_readings()):
        message = f"Kept {format_count(live_count, 'live reading')}."
        notes.append(Diagnostic("kept_live_readings", message, reading_count=live_count))
    if log_quality.missing:
        hint = _suggest_unused_columns(log_quality.missing, parsed)
        message = f"The log has no {format_list(log_quality.missing)}{f'; {hint}' if hint else '.'}"
        notes.append(Diagnostic("missing_points", message, points=log_quality.missing))
    return Intake(
        tables=parsed.table_count,
        rows=parsed.row_count,
        added_readings=sum(counts.added for counts in counts_by_point),
        repeated_readings=sum(counts.total - counts.added for counts in counts_by_point),
        differing_readings=sum(counts.differing for counts in counts_by_point),
        rows_without_time=parsed.untimed_row_count,
        unreadable_cells=dict(parsed.unreadable_cell_counts),
        unused_columns=[name for name in parsed.unused_columns if name],
        skipped_tables=parsed.skipped_tables,
        log=log_quality,
        notes=notes,
    )


def _validate_has_readings(cooling: CoolingConfig, parsed: ParsedLog) -> None:
    if parsed.chunks:
        return
    expected_names = [*cooling.power_column_names, *cooling.input_names]
    hint = _suggest_unused_columns(expected_names, parsed) or "check the names under [cooling]"
    raise InputError(
        f"found no readings of {format_list(expected_names)} or of a limit's sensors in "
        f"{format_list(parsed.skipped_tables) or 'the input'}; {hint}"
    )


def _suggest_unused_columns(missing_names: list[str], parsed: ParsedLog) -> str | None:
    """Return a hint that lists the unused columns whose names resemble `missing_names`."""
    candidates = list(parsed.unused_columns)[:_MAX_SPELLING_CANDIDATES]
    suggestions = [
        f"{column!r} for {name}"
        for name in missing_names
        if (column := find_closest_name(name, candidates))
    ]
    return f"did you mean {format_list(suggestions, max_count=4)}?" if suggestions else None
