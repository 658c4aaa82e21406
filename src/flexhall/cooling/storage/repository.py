"""A site's stored campaign as domain objects. Each change is one transaction."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flexhall.config import Site, load_site
from flexhall.cooling.advisor.advice import Advice, serialize_advice
from flexhall.cooling.data.point_resolver import PointResolver
from flexhall.cooling.data.readings import LatestReading, Reading, ReadingSeries, ReadingTable
from flexhall.cooling.data.validation import (
    parse_trial,
    validate_no_future_jump,
    validate_trial_time,
)
from flexhall.cooling.storage.database import CoolingDatabase
from flexhall.cooling.storage.reading_store import InsertCounts
from flexhall.cooling.storage.rows import WEEK_MS, StoredAdvice, StoredTrial
from flexhall.cooling.storage.table_loading import build_trial_table, load_log_table
from flexhall.errors import InputError
from flexhall.utils.datetimes import TimeLike, parse_timestamp_ms
from flexhall.utils.files import PathLike

if TYPE_CHECKING:
    from flexhall.cooling.advisor.log_summary import LogSummary


@dataclass(frozen=True)
class AdviceSnapshot:
    """The stored state that advice is computed from."""

    resolver: PointResolver
    trials: ReadingTable  # the latest trials, oldest first
    live_readings: dict[str, LatestReading]  # of the points that have ever reported live
    time_ms: int  # the time that the advice applies to
    data_version: str  # changes whenever the site's configuration, the log or the trials do
    trial_revision: int  # the number of changes to the trials


@dataclass(frozen=True)
class TrialHistory:
    """All trials and all advice, oldest first. `table` has one row for each of `trials`."""

    trials: list[StoredTrial]
    table: ReadingTable
    advice: list[StoredAdvice]


class CampaignRepository:
    """Read and write a site's log, live readings, trials, advice and cached log summary."""

    def __init__(self, site: Site | PathLike) -> None:
        self.site = site if isinstance(site, Site) else load_site(site)
        self.cooling = self.site.require_cooling()
        if self.cooling.database is None:
            raise InputError("cooling.database must be a path, got None; set it under [cooling]")
        self._database = CoolingDatabase(Path(self.cooling.database))
        config_text = _get_package_version() + self.cooling.model_dump_json(exclude={"database"})
        self._config_hash = hashlib.sha256(config_text.encode()).hexdigest()[:16]
        self._decoded_summaries: dict[str, LogSummary] = {}  # at most one, by summary key

    def close(self) -> None:
        self._database.close()

    def export_tables(self, output_directory: Path, file_format: str) -> list[Path]:
        from flexhall.cooling.storage.export import export_database  # imports pyarrow

        return export_database(self._database, output_directory, file_format)

    def repair_database(self) -> list[str]:
        return self._database.repair()

    # Log and live readings

    def create_point_resolver(self) -> PointResolver:
        with self._database.open_transaction():
            return self._create_resolver()

    def insert_log(
        self, named_series: Iterable[tuple[str, ReadingSeries]], *, replace: bool
    ) -> list[InsertCounts]:
        """Store each point's readings. `replace` first deletes those of earlier files."""
        with self._database.open_transaction(write=True):
            if replace:
                self._database.readings.delete_file_readings()
                self._database.increment_log_revision()
            latest_ms = self._database.read_latest_time_ms()
            counts_by_point = []
            for name, series in named_series:
                validate_no_future_jump(series.times_ms, latest_ms)
                counts = self._database.readings.insert_series(name, series, overrides_live=replace)
                if counts.added or counts.replaced_blocks:
                    self._database.increment_log_revision()
                counts_by_point.append(counts)
        return counts_by_point

    def append_live_readings(self, readings: Iterable[Reading]) -> None:
        """Store readings without changing the log revision, so the cached summary stays valid."""
        with self._database.open_transaction(write=True):
            self._database.readings.append_live_readings(readings)

    def read_log(self) -> ReadingTable:
        store = self._database.readings
        return self._database.run_long_read(
            lambda: load_log_table(store, self.cooling, self._create_resolver())
        )

    def count_live_readings(self) -> int:
        with self._database.open_transaction():
            return self._database.readings.count_live_readings()

    def read_series_since(self, name: str, since_ms: int) -> ReadingSeries:
        with self._database.open_transaction():
            series = self._database.readings.read_series(name, first_week=since_ms // WEEK_MS)
        return series.select_since(since_ms)

    def read_latest_readings(self) -> dict[str, LatestReading]:
        """Return the latest reading of each point that the site file names.

        A setpoint with no live reading is omitted: an ingested log does not show its current value.
        """
        with self._database.open_transaction():
            resolve_name = self._create_resolver().resolve_name
            latest = self._database.readings.read_latest_readings()
            live_names = set(map(resolve_name, self._database.readings.list_live_point_names()))
        omitted_names = set(self.cooling.setpoint_names) - live_names
        return {
            name: reading
            for spelling, reading in latest.items()
            if (name := resolve_name(spelling)) and name not in omitted_names
        }

    # Trials

    def record_trial(
        self, readings: Mapping[str, Any], time: TimeLike | None, *, replace: bool
    ) -> int:
        """Validate and store a trial, idempotently, and return its time in milliseconds."""
        with self._database.open_transaction(write=True):
            values = parse_trial(self.cooling, self._create_resolver(), readings)
            time_ms = self._resolve_time_ms(time)
            validate_trial_time(time_ms, self._database.read_latest_time_ms())
            previous = self._database.read_trials(max_count=1, until_ms=time_ms)
            if previous and previous[0].time_ms == time_ms:
                if previous[0].readings == values:
                    return time_ms
                if not replace:
                    raise InputError(
                        f"a trial with different readings is already recorded for {time}; "
                        "use another time, or pass --replace (replace=True in Python)"
                    )
            advice = self._database.read_last_advice()
            advice_id = advice.id if advice and advice.time_ms <= time_ms else None
            self._database.upsert_trial(StoredTrial(time_ms, advice_id, values))
        return time_ms

    def delete_trial(self, time: TimeLike) -> None:
        with self._database.open_transaction(write=True):
            if not self._database.delete_trial(parse_timestamp_ms(time, self.site.timezone)):
                raise InputError(f"no trial is recorded for {time}; the export lists their times")

    def read_last_trial(self) -> StoredTrial | None:
        with self._database.open_transaction():
            return next(iter(self._database.read_trials(max_count=1)), None)

    def read_trial_history(self) -> TrialHistory:
        with self._database.open_transaction():
            trials = self._database.read_trials()
            table = build_trial_table(trials, self._create_resolver())
            return TrialHistory(trials, table, self._database.read_advice())

    # Advice

    def read_advice_snapshot(self, time: TimeLike | None, max_trial_count: int) -> AdviceSnapshot:
        with self._database.open_transaction():
            revisions = self._database.read_revisions()
            trials = self._database.read_trials(max_trial_count)
            resolver = self._create_resolver()
            live_readings = self._database.readings.read_latest_live_readings()
            return AdviceSnapshot(
                resolver=resolver,
                live_readings={
                    name: reading
                    for spelling, reading in live_readings.items()
                    if (name := resolver.resolve_name(spelling))
                },
                trials=build_trial_table(trials, resolver),
                time_ms=self._resolve_time_ms(time),
                data_version=json.dumps([self._config_hash, revisions.log, revisions.trials]),
                trial_revision=revisions.trials,
            )

    def read_last_advice(self) -> StoredAdvice | None:
        with self._database.open_transaction():
            return self._database.read_last_advice()

    def store_advice(self, advice: Advice, snapshot: AdviceSnapshot) -> None:
        """Store advice computed from `snapshot`, unless it repeats the last one for that data."""
        with self._database.open_transaction(write=True):
            last = self._database.read_last_advice()
            is_repeat = (
                last is not None
                and last.data_version == snapshot.data_version
                and last.fields["kind"] == advice.kind
                and last.fields["setpoints"] == advice.setpoints
            )
            if not is_repeat:
                fields = serialize_advice(advice)
                self._database.insert_advice(snapshot.time_ms, snapshot.data_version, fields)

    def store_unversioned_advice(self, advice: Advice) -> None:
        """Store advice at the current time, with a data version that matches no snapshot."""
        with self._database.open_transaction(write=True):
            self._database.insert_advice(self._resolve_time_ms(None), "", serialize_advice(advice))

    # Cached log summary

    def read_summary_key(self) -> str:
        """Return the cache key for the current configuration and log revision."""
        with self._database.open_transaction():
            return self._build_summary_key()

    def read_log_summary(self) -> LogSummary | None:
        """Return the cached summary, or None if it is damaged or out of date."""
        from flexhall.cooling.advisor.log_summary import LogSummary  # imports JAX

        with self._database.open_transaction():
            key = self._build_summary_key()
            if key not in self._decoded_summaries and (data := self._database.read_cache(key)):
                self._decoded_summaries = {key: LogSummary.from_bytes(data)}
        return self._decoded_summaries.get(key)

    def store_log_summary(self, key: str, summary: LogSummary) -> None:
        if self._database.is_read_only:
            self._decoded_summaries = {key: summary}
            return
        with self._database.open_transaction(write=True):
            self._database.replace_cache(key, summary.to_bytes())

    def store_retrained_summary(self, previous_key: str, summary: LogSummary) -> None:
        """Cache `summary` under a new log revision, unless an ingest has retrained meanwhile."""
        with self._database.open_transaction(write=True):
            if self._build_summary_key() == previous_key:
                self._database.increment_log_revision()
                self._database.replace_cache(self._build_summary_key(), summary.to_bytes())

    def _build_summary_key(self) -> str:
        return f"{self._config_hash} {self._database.read_revisions().log}"

    def _create_resolver(self) -> PointResolver:
        resolver = PointResolver(self.cooling)
        for name in self._database.readings.list_point_names():
            resolver.resolve_name(name)  # makes the log's spelling of each sensor canonical
        return resolver

    def _resolve_time_ms(self, timestamp: TimeLike | None) -> int:
        """Parse `timestamp`. The default is now, or just after the stored data if that is later."""
        if timestamp is not None:
            return parse_timestamp_ms(timestamp, self.site.timezone)
        return max(round(1000 * time.time()), self._database.read_latest_time_ms() + 1)


@cache
def _get_package_version() -> str:
    return version("flexhall")
