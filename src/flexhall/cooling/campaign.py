"""The public interface to cooling advice."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from flexhall.config import Site
from flexhall.cooling.advisor.advice import Advice
from flexhall.cooling.data.readings import ReadingTable
from flexhall.cooling.storage.repository import CampaignRepository
from flexhall.cooling.workflows import advising, ingestion, reporting
from flexhall.cooling.workflows.ingestion import Intake
from flexhall.utils.datetimes import TimeLike
from flexhall.utils.files import PathLike

if TYPE_CHECKING:
    from flexhall.cooling.analysis.power_response import PowerResponse
    from flexhall.cooling.analysis.savings import Savings
    from flexhall.cooling.analysis.status import Status
    from flexhall.tables import TableSource


class Campaign:
    """A site's cooling optimization: ingest its log, get setpoint advice, and record the results.

    All state is in the site's database, so any process can continue a campaign. Use it in a
    `with` block. Values are in the units of the log's columns.

    A time is a datetime, ISO 8601 text or Unix seconds, in the site's time zone unless it names
    one. A trial or reading that is more than eight days after both the clock and the last reading
    is rejected. A simulation should pass its own times, which determine drift and when a unit may
    switch.

    Args:
        site: A `Site`, or the path of a site file, with a `[cooling]` table. Its database is
            opened, and created if necessary.

    Attributes:
        site: The loaded site.

    Raises:
        InputError: The site has no `[cooling]` table, or its database cannot be opened.
    """

    def __init__(self, site: Site | PathLike) -> None:
        self._repository = CampaignRepository(site)
        self.site = self._repository.site

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the database."""
        self._repository.close()

    def ingest(self, *sources: TableSource, replace: bool = False) -> Intake:
        """Add readings to the log, and train the models on it.

        Either every source is stored or none is. A point keeps its first reading for each time.

        Args:
            *sources: Files, directories of files, or DataFrames.
            replace: Delete the readings of earlier files first. Trials and live readings are kept,
                and a source's reading takes precedence over a live one of the same time.

        Returns:
            Counts of what was stored and dropped, and statistics of the whole log.

        Raises:
            InputError: A source cannot be parsed, or no source has a point that the site names.
        """
        return ingestion.ingest_sources(self._repository, sources, replace=replace)

    def suggest(
        self,
        context: Mapping[str, Any],
        current: Mapping[str, Any] | None = None,
        *,
        time: TimeLike | None = None,
    ) -> Advice:
        """Advise the next setpoints.

        Until a trial is recorded, the same advice is repeated for as long as it stays certified.
        Either mapping may also hold current sensor readings. They, or else the latest stored ones,
        condition the models of the limits.

        Args:
            context: The current value of every context variable.
            current: The current setpoints. Default: the last recorded ones.
            time: When the advice applies. Default: now.

        Returns:
            The advice, which is also stored.

        Raises:
            InputError: A name is unknown, a value is missing or invalid, or there is no setpoint.
        """
        return advising.suggest_setpoints(self._repository, context, current, time)

    def best(self, context: Mapping[str, Any], *, time: TimeLike | None = None) -> Advice:
        """Return the cheapest certified setpoints among those tried, without exploring.

        Args:
            context: The value of every context variable.
            time: When the advice applies. Default: now.

        Returns:
            Advice that is not stored. Its `kind` is "move", or "hold" if those are the current
            setpoints. If a sensor is near or past its limit, or no tried setpoints are
            certified, it is advice to recover, fall back or hold.

        Raises:
            InputError: A name is unknown, a value is missing or invalid, or there is no setpoint.
        """
        return advising.find_best_setpoints(self._repository, context, time)

    def record(
        self, readings: Mapping[str, Any], time: TimeLike | None = None, *, replace: bool = False
    ) -> dt.datetime:
        """Store the result of one trial. With a `time`, the call is idempotent.

        Args:
            readings: Every context variable and applied setpoint, the settled power, and each
                sensor's peak. Either power or the sensors may be missing.
            time: When the trial took place. Default: now.
            replace: Overwrite a different trial that is recorded for `time`.

        Returns:
            The trial's time, in UTC.

        Raises:
            InputError: A name is unknown, a value is missing or invalid, `time` is too far in the
                future, or a different trial is recorded for `time` and `replace` is not set.
        """
        time_ms = self._repository.record_trial(readings, time, replace=replace)
        return dt.datetime.fromtimestamp(time_ms / 1000, dt.UTC)

    def forget(self, time: TimeLike) -> None:
        """Delete a trial.

        Args:
            time: The time that the trial was recorded for.

        Raises:
            InputError: No trial is recorded for `time`.
        """
        self._repository.delete_trial(time)

    def status(self) -> Status:
        """Analyze the log and the trials.

        Returns:
            Each setpoint's effect, the models' holdout accuracy, the constraint violations, the
            limitations of the data, and every trial.
        """
        return reporting.report_status(self._repository)

    def savings(self, since: TimeLike | None = None, *, alternating: bool = False) -> Savings:
        """Measure power under advice against a baseline that is adjusted for the context.

        Args:
            since: When the advice began. Default: the first trial.
            alternating: Count later hours at the operator's own setpoints as baseline hours.

        Returns:
            The saving with its 95% interval, and whether it may be claimed.
        """
        return reporting.report_savings(self._repository, since, alternating=alternating)

    def export(self, folder: PathLike, file_format: str = "csv") -> list[Path]:
        """Write the log, the trials and the advice as one table each, with times in UTC.

        Args:
            folder: The output directory. An earlier export in it is replaced.
            file_format: "csv" or "parquet".

        Returns:
            The paths written.

        Raises:
            InputError: The format is unknown, or another file would be overwritten.
            DamagedDataError: The database is damaged. Everything else has been written, unless
                `folder` holds an earlier export.
        """
        return self._repository.export_tables(Path(folder), file_format)

    def repair(self) -> list[str]:
        """Check the whole database, and discard only what is damaged, after making a backup.

        Returns:
            A sentence for each discarded part and for the backup, or none if nothing is damaged.
        """
        return self._repository.repair_database()

    def read_log(self) -> ReadingTable:
        """Read the points that the site file names from the log, aligned but not cleaned.

        :meta private:
        """
        return self._repository.read_log()

    def linearize_power(self, name: str, context: Mapping[str, Any]) -> PowerResponse:
        """Estimate power, and its slope in one context variable, at the setpoints in force.

        Args:
            name: The context variable, such as the IT load.
            context: The values to linearize around. An omitted one takes its latest reading.

        Raises:
            InputError: `context` has an unknown name, or there is no power reading to learn from.

        :meta private:
        """
        return advising.compute_power_response(self._repository, name, context)
