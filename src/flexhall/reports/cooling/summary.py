"""Terminal summaries of cooling results, and the text that the HTML reports share with them."""

from __future__ import annotations

import datetime as dt
from typing import TYPE_CHECKING

from flexhall.config import Site
from flexhall.reports.terminal import (
    format_percent,
    format_percent_with_interval,
    format_summary,
    format_table,
)
from flexhall.utils.text import format_count, format_list, format_number

if TYPE_CHECKING:  # a command must not import the dependencies of other commands' results
    from flexhall.cooling.advisor.advice import Advice, Estimate, SupervisedTest
    from flexhall.cooling.analysis.accuracy import Accuracy
    from flexhall.cooling.analysis.baseline import Baseline
    from flexhall.cooling.analysis.log_quality import LogStatistics
    from flexhall.cooling.analysis.savings import Savings
    from flexhall.cooling.analysis.status import LimitStatistics, Status
    from flexhall.cooling.workflows.ingestion import Intake

_ISO_DATE_LENGTH = len("YYYY-MM-DD")


def format_power_name(site: Site) -> str:
    """Return the power column's name, or an expression such as "total_kw - it_kw"."""
    return " - ".join(site.require_cooling().power_column_names)


def format_estimate(estimate: Estimate, format_spec: str = "") -> str:
    """Format as "12.3 (11.9 to 12.8)", with `format_spec` or else with `format_number`."""
    expected, low, high = (
        format(value, format_spec) if format_spec else format_number(value)
        for value in (estimate.expected, estimate.low, estimate.high)
    )
    return f"{expected} ({low} to {high})"


def format_context(context: dict[str, float]) -> str:
    """Format as "it_load_kw at 1,500 and wet_bulb_c at 12"."""
    phrases = [f"{name} at {format_number(value)}" for name, value in context.items()]
    return format_list(phrases, max_count=len(phrases))


def format_advice_summary(site: Site, advice: Advice) -> str:
    fields = {"Why": advice.why}
    if advice.power:
        fields["Power"] = f"predicted {format_power_name(site)} is {format_estimate(advice.power)}"
    if advice.limits:
        fields["Limits"] = "; ".join(
            f"predicted worst of {sensor.sensors} is {format_estimate(sensor.reading)}, "
            f"or {format_estimate(sensor.worst_case)} at the worst context, "
            f"against a {sensor.side} of {sensor.limit:g}"
            for sensor in advice.limits
        )
    if advice.expires:
        fields["Valid"] = describe_validity(advice)
    if advice.test:
        fields["Test"] = _describe_supervised_test(advice.test, advice.setpoints)
    rows = {
        name: [f"{value:.10g}", f"{advice.changes[name]:+.6g}" if advice.changes[name] else ""]
        for name, value in advice.setpoints.items()
    }
    table = format_table(["set to", "change"], rows)
    return format_summary(f"Advice for {site.name}: {advice.kind}", fields, table, advice.notes)


def describe_validity(advice: Advice) -> str:
    """Format as "until 2025-03-04 17:30 UTC-05:00, with it_load_kw from 1,400 to 1,650"."""
    assert advice.expires is not None
    text = f"until {dt.datetime.fromisoformat(advice.expires):%Y-%m-%d %H:%M %Z}"
    ranges = [
        f"{name} from {format_number(low)} to {format_number(high)}"
        for name, (low, high) in advice.context_range.items()
    ]
    return f"{text}, with {format_list(ranges, max_count=len(ranges))}" if ranges else text


def format_ingest_summary(site: Site, result: Intake) -> str:
    dropped_counts = [
        (result.repeated_readings - result.differing_readings, "duplicate reading", ""),
        (result.differing_readings, "reading", " in conflict with the first for the same time"),
        (result.rows_without_time, "row", " with no timestamp, such as units and totals"),
        (
            sum(result.unreadable_cells.values()),
            "non-numeric cell",
            f" in {format_list(list(result.unreadable_cells))}",
        ),
    ]
    fields = {
        "Read": f"{format_count(result.rows, 'row')} from {format_count(result.tables, 'table')}",
        "Stored": format_count(result.added_readings, "new reading"),
        "Dropped": "; ".join(
            format_count(count, noun) + qualifier
            for count, noun, qualifier in dropped_counts
            if count
        ),
        "Unused": format_list(result.unused_columns),
        "Skipped": format_list(result.skipped_tables),
        **describe_log(result.log),
    }
    return format_summary(f"Log of {site.name}", _drop_empty_fields(fields), notes=result.notes)


def format_status_summary(site: Site, status: Status) -> str:
    fields = describe_log(status.log)
    if status.baseline:
        fields["Baseline"] = describe_baseline(status.baseline, format_power_name(site))
    if status.accuracy:
        fields["Accuracy"] = describe_accuracy(status.accuracy)
    if status.limits:
        fields["Limits"] = " ".join(map(describe_limit, status.limits))
    if status.compliance:
        fields["Cost"] = status.compliance
    if status.trials:
        violation_count = sum(trial.past_limit for trial in status.trials)
        fields["Trials"] = f"{len(status.trials):,}, of which {violation_count:,} violated a limit"
    rows = {
        f"{effect.name}, {effect.start:g} to {effect.end:g}": [
            format_estimate(effect.power_share, "+.1%")
        ]
        for effect in status.effects
    }
    table = format_table(["effect on power (95% interval)"], rows) if rows else []
    notes = status.notes + status.cannot_tell
    return format_summary(f"Cooling status of {site.name}", fields, table, notes)


def format_savings_summary(site: Site, savings: Savings) -> str:
    fields = {"Verdict": savings.verdict}
    if savings.saving_share and savings.mean_power and savings.mean_baseline_power:
        share = savings.saving_share
        share_text = format_percent_with_interval(share.expected, share.low, share.high)
        if savings.established:
            fields["Saving"] = share_text
        else:
            fields["Measured"] = f"{share_text} under the baseline"
        fields["Power"] = (
            f"{format_power_name(site)} averaged {format_number(savings.mean_power)} against a "
            f"baseline of {format_number(savings.mean_baseline_power)}, over "
            f"{format_count(savings.advised_hours, 'hour')} on "
            f"{format_count(savings.advised_days, 'day')} since {savings.since}"
        )
    if savings.baseline:
        fields["Baseline"] = describe_baseline(savings.baseline, format_power_name(site))
    return format_summary(f"Cooling savings of {site.name}", fields, notes=savings.notes)


def describe_log(log: LogStatistics) -> dict[str, str]:
    """Return phrases about the log, by their label in a terminal summary."""
    if log.first is None or log.last is None:
        return {}
    period = f"{log.first[:_ISO_DATE_LENGTH]} to {log.last[:_ISO_DATE_LENGTH]}"
    fields = {
        "Log": f"{format_count(log.rows, 'row')} from {period}, including "
        f"{format_count(log.scored_rows, 'complete row')} with the plant on and settled"
    }
    if log.off_rows:
        fields["Off"] = f"excluded {format_count(log.off_rows, 'row')} because the plant was off"
    if log.dead_rows:
        points = [
            f"{name} ({format_count(row_count, 'row')})"
            for name, row_count in log.dead_rows.items()
        ]
        fields["Invalid"] = f"excluded as invalid or stuck: {format_list(points, max_count=12)}"
    return fields


def describe_baseline(baseline: Baseline, power_name: str) -> str:
    if baseline.meets_guideline_14:
        assessment = "meets ASHRAE Guideline 14's hourly limits (30% and 10%) over a full year"
    elif baseline.accurate:
        assessment = "is accurate enough to measure a saving (limits: 30% and 10%)"
    else:
        assessment = "is too inaccurate to measure a saving (limits: 30% and 10%)"
    return (
        f"The mean of {power_name} was {format_number(baseline.mean_power)} over "
        f"{format_count(baseline.days, 'day')}. On "
        "holdout days, the regression of hourly power on the context has a CV(RMSE) of "
        f"{format_percent(baseline.cv_rmse_share)} and an NMBE of "
        f"{format_percent(baseline.nmbe_share)}, which {assessment}."
    )


def describe_accuracy(accuracy: Accuracy) -> str:
    holdout_size = format_count(accuracy.days, "day")
    sentences = [f"The holdout set is every fifth day of the log ({holdout_size})."]
    if accuracy.power_error_share is not None and accuracy.power_covered_share is not None:
        sentences.append(
            "Hourly power has a mean absolute error of "
            f"{format_percent(accuracy.power_error_share)}, and is inside its 95% interval in "
            f"{format_percent(accuracy.power_covered_share)} of hours."
        )
    for label, error in accuracy.sensor_errors.items():
        sentences.append(f"The worst of {label} has an RMSE of {error:.2g}.")
    if accuracy.sensor_errors:
        sentences.append(
            f"{accuracy.certified_rows:,} of {accuracy.settled_rows:,} settled rows would have "
            f"been certified as safe, and {accuracy.certified_past_limit_rows:,} of those violated "
            "a limit."
        )
    return " ".join(sentences)


def describe_limit(limit: LimitStatistics) -> str:
    if limit.past_share:
        violations = f"was violated in {format_percent(limit.past_share)} of rows"
        rows = "those rows"
    else:
        violations = "was never violated"
        rows = "rows"
    summary = f"The limit on {limit.label} {violations}"
    if not limit.binding:
        return f"{summary}."
    (worst_name, worst_share), *other_sensors = limit.binding.items()
    clauses = [
        f"{worst_name} was the worst sensor in {worst_share:.0%} of {rows}",
        *(f"{name} in {share:.0%}" for name, share in other_sensors),
    ]
    return f"{summary}; {format_list(clauses)}."


def _describe_supervised_test(test: SupervisedTest, advised_setpoints: dict[str, float]) -> str:
    changes = [
        f"{name} = {value:.10g}"
        for name, value in test.setpoints.items()
        if value != advised_setpoints[name]
    ]
    abort_conditions = [
        f"{name} reads {direction} {format_number(value)}"
        for direction, thresholds in (("over", test.abort_above), ("under", test.abort_below))
        for name, value in thresholds.items()
    ]
    return (
        f"Under supervision only, you may try {format_list(changes, max_count=48)}. "
        f"Revert at once if {' or '.join(abort_conditions)}. Record the result in either case."
    )


def _drop_empty_fields(fields: dict[str, str]) -> dict[str, str]:
    return {label: text for label, text in fields.items() if text}
