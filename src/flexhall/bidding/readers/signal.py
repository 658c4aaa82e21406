"""Read a regulation signal from a table: sort it, infer its period, and scale it to [-1, 1]."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from flexhall.bidding.readers.signal_layouts import SignalSamples, extract_samples
from flexhall.bidding.timeseries.regulation_signal import Signal
from flexhall.bidding.timeseries.synthetic_signal import synthetic_signal
from flexhall.config import Locale, SignalSettings, Site, validate_section
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.tables import TableSource, read_sheets
from flexhall.utils.arrays import FloatArray, IndexArray
from flexhall.utils.spelling import format_spelling_hint
from flexhall.utils.text import format_count

ASSUMED_PERIOD_CODE = "assumed_signal_period"

MAX_COVER_SHEET_ROWS = 100
ROUNDING_TOLERANCE = 1e-3  # how far beyond +-1 a rounded value may be
MAX_SCALE_TO_PEAK_RATIO = 50
POWER_UNIT_PATTERN = r"(?i)(\b|_)[km]w\b"

# A signal is rejected if its irregular time steps exceed both of these limits.
MAX_IRREGULAR_STEP_COUNT = 10
MAX_IRREGULAR_STEP_SHARE = 0.05


def read_signal(table: TableSource, **keys: Any) -> Signal:
    """Read a regulation signal in PJM's layout, as times and values, or as one column of values.

    Samples are sorted by time. Blank cells and gaps are skipped, never filled. When the signal is
    used with a site, the site's `sign`, `scale` and `period_s` apply unless this call sets them.

    Args:
        table: A CSV, Excel or Parquet file, or a DataFrame.
        **keys: The site file's `[signal]` keys `sign`, `scale`, `period_s`, `column` and `sheet`,
            and its top-level keys `timezone`, `decimal` and `date_order`.

    Returns:
        The signal, scaled to [-1, 1] in the generator's sign convention.

    Raises:
        InputError: If the table has no signal, is ambiguous, exceeds `scale` or changes its period.
    """
    keys = {name: value for name, value in keys.items() if value is not None}
    signal_keys = {name: value for name, value in keys.items() if name not in Locale.model_fields}
    locale_keys = {name: keys[name] for name in Locale.model_fields if name in keys}
    settings = validate_section(SignalSettings, signal_keys, "read_signal")
    locale = validate_section(Locale, locale_keys, "read_signal")
    return _read_signal_table(table, settings, locale)


def resolve_signal(site: Site, signal: Signal | TableSource | None, seed: int) -> Signal:
    """Return `signal` with the site's `[signal]` keys applied, or for None a synthetic signal."""
    if signal is None:
        return synthetic_signal(seed=seed)
    if isinstance(signal, Signal):
        return _apply_site_settings(signal, site.signal)
    locale = site.model_copy(update={"timezone": site.signal.timezone or site.timezone})
    return _read_signal_table(signal, site.signal, locale)


def _apply_site_settings(signal: Signal, site_settings: SignalSettings) -> Signal:
    """Apply those of the site's settings that the call to `read_signal` left unset."""
    reader_settings = signal.reader_settings
    if reader_settings is None:
        return signal
    settings = site_settings.model_copy(update=reader_settings.model_dump(exclude_unset=True))
    values = signal.values * (settings.normalization_factor / reader_settings.normalization_factor)
    signal = replace(signal, values=values, reader_settings=settings)
    is_period_assumed = any(map(_is_assumed_period_note, signal.notes))
    if is_period_assumed and "period_s" in site_settings.model_fields_set:
        notes = tuple(note for note in signal.notes if not _is_assumed_period_note(note))
        return replace(signal, period_s=settings.period_s, notes=notes)
    return signal


def _is_assumed_period_note(note: str) -> bool:
    return isinstance(note, Diagnostic) and note.code == ASSUMED_PERIOD_CODE


def _read_signal_table(source: TableSource, settings: SignalSettings, locale: Locale) -> Signal:
    samples = _read_first_signal_sheet(source, settings, locale)
    _validate_scale(samples, settings)
    values = np.clip(samples.values * settings.normalization_factor, -1, 1)
    times = None
    if samples.times_s is None:
        period_s = settings.period_s
        values = values[~np.isnan(values)]
    else:
        order = _sort_and_deduplicate_samples(samples, samples.times_s)
        period_s = _infer_period_s(samples, samples.times_s, order)
        values = values[order]
        if samples.is_unix_time:
            times = np.round(samples.times_s[order] * 1000).astype("datetime64[ms]")
    return Signal(
        values=values,
        period_s=period_s,
        times=times,
        source=Path(source).name if isinstance(source, str | Path) else samples.column.sheet.source,
        notes=tuple(_collect_notes(samples, settings)),
        reader_settings=settings,
    )


def _read_first_signal_sheet(
    source: TableSource, settings: SignalSettings, locale: Locale
) -> SignalSamples:
    """Return the samples of the sheet that `settings` names, or of the first with a signal."""
    source_name = str(source)
    skipped_sheet_names = []
    errors = []
    for sheet in read_sheets(source, locale):
        source_name = sheet.source
        if sheet.sheet_name is not None and settings.sheet not in (None, sheet.sheet_name):
            skipped_sheet_names.append(sheet.sheet_name)
            continue
        try:
            samples = extract_samples(sheet, settings.column)
        except InputError as error:
            if len(sheet.cells) > MAX_COVER_SHEET_ROWS:
                raise
            errors.append(error)  # this may be a cover sheet, with the signal on a later one
            continue
        if samples is not None and np.count_nonzero(~np.isnan(samples.values)) > 1:
            return samples
        skipped_sheet_names.clear()
    if errors:
        raise errors[0]
    if settings.sheet is not None and skipped_sheet_names:
        hint = format_spelling_hint(settings.sheet, skipped_sheet_names)
        raise InputError(f"{source} has no signal in a sheet {settings.sheet!r}; {hint}")
    raise InputError(
        f"{source_name} contains no signal; provide a time and a value on each row, one number on "
        "each row, or PJM's layout of one column for each day"
    )


def _validate_scale(samples: SignalSamples, settings: SignalSettings) -> None:
    """Raise `InputError` if the values or the column's header contradict `settings.scale`."""
    column = samples.column
    scale = settings.scale
    magnitudes = np.nan_to_num(np.abs(samples.values))
    peak = magnitudes.max()
    hint = "set scale under [signal] in the site file to the value that requests the full reserve"
    if peak > scale * (1 + ROUNDING_TOLERANCE):
        column.raise_for_rows(magnitudes == peak, f"is outside ±{scale:g}; {hint}")
    if 0 < peak < scale / MAX_SCALE_TO_PEAK_RATIO:
        column.raise_for_rows(magnitudes == peak, f"is the peak, far below {scale:g}; {hint}")
    if "scale" not in settings.model_fields_set and re.search(POWER_UNIT_PATTERN, column.name):
        raise InputError(f"{column.sheet.source}: {column.name!r} is in units of power; {hint}")


def _sort_and_deduplicate_samples(samples: SignalSamples, times_s: FloatArray) -> IndexArray:
    """Return the row indices in order of time, without blank rows and exact duplicates."""
    order = np.flatnonzero(~np.isnan(samples.values))
    order = order[np.argsort(times_s[order], kind="stable")]
    is_duplicate_time = np.diff(times_s[order], prepend=-np.inf) == 0
    is_new_value = np.diff(samples.values[order], prepend=0) != 0
    conflict_indices = order[is_duplicate_time & is_new_value]
    if len(conflict_indices):
        samples.column.raise_for_rows(
            np.arange(len(times_s)) == conflict_indices[0],
            "is a second value for one time; include seconds in the times, and if daylight saving "
            "time ends here, set timezone at the top of the site file",
        )
    return order[~is_duplicate_time]


def _infer_period_s(samples: SignalSamples, times_s: FloatArray, order: IndexArray) -> float:
    """Return the mean of the time steps that are within 50% of the median step."""
    steps_s = np.diff(times_s[order])
    if not len(steps_s):
        raise InputError(
            f"{samples.column.sheet.source} has only one distinct time; a signal needs at least two"
        )
    median_step_s = float(np.quantile(steps_s, 0.5, method="lower"))
    # Gaps are skipped, so a signal whose period changes would be distorted in time.
    is_irregular = np.abs(steps_s - median_step_s) > median_step_s / 2
    irregular_count = is_irregular.sum()
    if irregular_count > max(MAX_IRREGULAR_STEP_COUNT, MAX_IRREGULAR_STEP_SHARE * len(steps_s)):
        samples.column.raise_for_rows(
            np.arange(len(times_s)) == order[1:][is_irregular][0],
            f"is one of {irregular_count:,} samples that are not {median_step_s:.3g} s after the "
            "previous one; resample the signal to one period",
        )
    # Averaging the steps cancels the rounding errors of the timestamps.
    return round(float(steps_s[~is_irregular].mean()), 2)


def _collect_notes(samples: SignalSamples, settings: SignalSettings) -> list[Diagnostic]:
    notes = []
    sheet_name = samples.column.sheet.sheet_name
    if sheet_name is not None and settings.sheet is None:
        message = f"The signal is from sheet {sheet_name!r}, the first that contains one."
        notes.append(Diagnostic("inferred_signal_sheet", message, sheet=sheet_name))
    if samples.has_other_candidates and settings.column is None:
        message = f"The signal is column {samples.column.name!r}, selected by its name."
        notes.append(Diagnostic("inferred_signal_column", message, column=samples.column.name))
    if blank_count := int(np.count_nonzero(np.isnan(samples.values))):
        message = f"Skipped {format_count(blank_count, 'signal row')} with no value."
        notes.append(Diagnostic("blank_signal_rows", message, row_count=blank_count))
    if samples.times_s is None and "period_s" not in settings.model_fields_set:
        message = (
            f"The signal has no times, so a sample every {settings.period_s:g} s is assumed; "
            "set period_s under [signal]."
        )
        notes.append(Diagnostic(ASSUMED_PERIOD_CODE, message, period_s=settings.period_s))
    return notes
