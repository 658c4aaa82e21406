"""Export the log, trials and advice as tables that a spreadsheet or `ingest` can read."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray

from flexhall.cooling.data.readings import ReadingSeries
from flexhall.cooling.storage.database import CoolingDatabase
from flexhall.cooling.storage.reading_store import ReadingStore
from flexhall.cooling.storage.rows import StoredAdvice, StoredTrial
from flexhall.errors import DamagedDataError, InputError
from flexhall.utils.output_kinds import EXPORTED_TABLE
from flexhall.utils.outputs import open_output, validate_outputs
from flexhall.utils.spelling import format_spelling_hint
from flexhall.utils.text import escape_spreadsheet_formula, format_list

_WRITER_TYPES = {"csv": pyarrow.csv.CSVWriter, "parquet": pyarrow.parquet.ParquetWriter}
_MAX_CELLS_PER_CHUNK = 5_000_000
_TIME_TYPE = pa.timestamp("ms", "UTC")


def export_database(
    database: CoolingDatabase, output_directory: Path, file_format: str
) -> list[Path]:
    """Write the files `log`, `trials` and `advice`, and return their paths.

    Raises:
        DamagedDataError: The database is damaged. Its intact rows have been exported, unless they
            would have replaced an earlier export, which may be the only copy of the others.
    """
    if file_format not in _WRITER_TYPES:
        hint = format_spelling_hint(file_format, _WRITER_TYPES)
        raise InputError(f"unknown export format {file_format!r}; {hint}")
    paths = [output_directory / f"{name}.{file_format}" for name in ("log", "trials", "advice")]
    validate_outputs((path, EXPORTED_TABLE) for path in paths)
    has_earlier_export = any(path.exists() for path in paths)
    try:
        database.run_long_read(lambda: _write_tables(database, paths, file_format))
    except DamagedDataError as error:
        if has_earlier_export:
            outcome = "To export everything else first, choose a new output directory"
        else:
            with database.open_intact_copy() as copy:
                _write_tables(copy.database, paths, file_format)
            outcome = f"Exported everything to {output_directory} except {format_list(copy.damage)}"
        raise DamagedDataError(f"{error}. {outcome}") from error
    return paths


def _write_tables(database: CoolingDatabase, paths: list[Path], file_format: str) -> None:
    log_path, trials_path, advice_path = paths
    with database.open_transaction():
        trials = database.read_trials()
        advice = database.read_advice()
    _write_chunks(advice_path, file_format, [_tabulate_advice(advice)])
    _write_chunks(trials_path, file_format, [_tabulate_trials(trials)])
    # The log is written last, since it is recognized only beside an exported table of trials.
    _write_chunks(log_path, file_format, _iterate_log_chunks(database.readings))


def _iterate_log_chunks(store: ReadingStore) -> Iterator[pa.Table]:
    """Yield the log with a column for each point. The first chunk is empty and gives the schema."""
    names = store.list_point_names()
    schema = pa.schema([("time", _TIME_TYPE), *((name, pa.float64()) for name in names)])
    yield schema.empty_table()
    for week in sorted({weekly.week for weekly in store.count_weekly_readings()}):
        week_series = [store.read_series(name, week, week) for name in names]
        times_ms = np.unique(np.concatenate([series.times_ms for series in week_series]))
        chunk_count = 1 + len(times_ms) * len(names) // _MAX_CELLS_PER_CHUNK
        for chunk_times_ms in np.array_split(times_ms, chunk_count):
            columns = [_build_log_column(series, chunk_times_ms) for series in week_series]
            yield pa.table([chunk_times_ms, *columns], schema=schema)


def _build_log_column(series: ReadingSeries, times_ms: NDArray[np.int64]) -> pa.Array:
    """Return the reading at exactly each of `times_ms`, or null."""
    indices = series.times_ms.searchsorted(times_ms)
    is_missing = np.append(series.times_ms, -1)[indices] != times_ms
    return pa.array(np.append(series.values, 0)[indices], mask=is_missing)


def _tabulate_trials(trials: list[StoredTrial]) -> pa.Table:
    rows = [{"advice_id": trial.advice_id, **trial.readings} for trial in trials]
    return _build_table([trial.time_ms for trial in trials], rows)


def _tabulate_advice(records: list[StoredAdvice]) -> pa.Table:
    rows = [{"advice_id": record.id, **_flatten_json(record.fields)} for record in records]
    return _build_table([record.time_ms for record in records], rows)


def _flatten_json(value: Any, path: str = "") -> dict[str, Any]:
    """Flatten nested fields to dotted names, such as setpoints.supply_air_c or limits.1.side."""
    if value is None or value == []:
        return {}
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return {path: " ".join(value)}
    if not isinstance(value, dict | list):
        return {path: value}
    children = value.items() if isinstance(value, dict) else enumerate(value, start=1)
    flattened = {}
    for key, child in children:
        flattened.update(_flatten_json(child, f"{path}.{key}".lstrip(".")))
    return flattened


def _build_table(times_ms: list[int], rows: list[dict[str, Any]]) -> pa.Table:
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name) for row in rows] for name in names}
    return pa.table({"time": pa.array(times_ms, _TIME_TYPE), **columns})


def _write_chunks(path: Path, file_format: str, chunks: Iterable[pa.Table]) -> None:
    chunks = map(_escape_formulas, chunks) if file_format == "csv" else iter(chunks)
    first_chunk = next(chunks)
    with (
        open_output(path, EXPORTED_TABLE) as temporary_path,
        _WRITER_TYPES[file_format](str(temporary_path), first_chunk.schema) as writer,
    ):
        writer.write_table(first_chunk)
        for chunk in chunks:
            writer.write_table(chunk)


def _escape_formulas(table: pa.Table) -> pa.Table:
    columns = list(table.columns)
    for index, column in enumerate(columns):
        if column.type == pa.string():
            cells = column.to_pylist()
            columns[index] = [escape_spreadsheet_formula(cell) if cell else cell for cell in cells]
    return pa.table(columns, names=list(map(escape_spreadsheet_formula, table.column_names)))
