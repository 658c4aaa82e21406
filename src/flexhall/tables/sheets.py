"""Read a text, Excel or Parquet file, or a DataFrame, as sheets of unparsed text cells."""

import io
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import TypeAlias
from zipfile import BadZipFile

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from flexhall.config import Locale
from flexhall.errors import InputError
from flexhall.tables.cells import Sheet
from flexhall.tables.delimited_text import (
    decode_blocks,
    detect_delimiter,
    detect_prefix_encoding,
    split_cells,
    validate_cell_count,
)
from flexhall.tables.workbooks import WORKBOOK_SIGNATURES, read_worksheets
from flexhall.utils.files import PathLike, open_binary

TableSource: TypeAlias = PathLike | pd.DataFrame | pd.Series

MAX_FILE_MB = 256
_UNLIMITED_MB = 10**9

_BLOCK_CHARACTERS = 16_000_000
_MEAN_CELL_CHARACTERS = 8
_PREVIEW_BYTES = 100_000
_PREVIEW_LINES = 200

_PARQUET_SIGNATURE = b"PAR1"
_CORRUPT_FILE_ERRORS = (
    ValueError,
    OSError,
    EOFError,
    RuntimeError,
    BadZipFile,
    zlib.error,
    CalamineError,
)


@dataclass(frozen=True)
class _RawTable:
    """One table of a source, as consecutive blocks of rows. The other fields are as in `Sheet`."""

    source: str
    blocks: Iterable[pd.DataFrame]
    sheet_name: str | None = None
    dot_is_decimal: bool = True


def read_sheets(source: TableSource, locale: Locale) -> Iterator[Sheet]:
    """Yield each worksheet of a workbook, or the single table of any other source."""
    all_blocks = read_blocks(source, locale, MAX_FILE_MB)
    for source_name, sheet_blocks in groupby(all_blocks, key=lambda block: block.source):
        blocks = []
        row_count = 0
        column_count = 0
        for block in sheet_blocks:
            blocks.append(block)
            row_count += len(block.cells)
            column_count = max(column_count, block.cells.shape[1])
            validate_cell_count(source_name, row_count, column_count)
        yield replace(blocks[0], cells=pd.concat([block.cells for block in blocks]).fillna(""))


def read_blocks(source: TableSource, locale: Locale, limit_mb: int) -> Iterator[Sheet]:
    """Like `read_sheets`, but yield blocks of rows, so that a table need not fit in memory as text.

    The blocks of one table are consecutive, and have the same `source`.

    Raises:
        InputError: If the file is missing, corrupt or larger than `limit_mb`.
    """
    notes: list[str] = []
    if isinstance(source, pd.DataFrame | pd.Series):
        table = _RawTable("the table", _convert_frame_to_text(pd.DataFrame(source)))
        yield from _build_sheets(table, locale, notes)
        return
    with open_binary(source, limit_mb) as file:
        prefix = file.peek()
        try:
            for table in _read_raw_tables(file, prefix, source, limit_mb):
                yield from _build_sheets(table, locale, notes)
        except InputError:  # also a ValueError, but already explained
            raise
        except _CORRUPT_FILE_ERRORS as error:
            raise InputError(
                f"{source} cannot be read as a table ({str(error).strip()}); "
                "save it again as CSV, Excel or Parquet"
            ) from error


def read_text_blocks(path: PathLike, limit_mb: int) -> Iterator[str]:
    """Yield a text file in blocks of whole lines, for formats that need their own parser."""
    with open_binary(path, limit_mb) as file:
        yield from decode_blocks(file, path, limit_mb, _BLOCK_CHARACTERS)


def read_first_lines(path: PathLike) -> list[str]:
    """Return the first non-blank lines, for format detection. Binary table formats have none."""
    with open_binary(path, _UNLIMITED_MB) as file:
        prefix = file.peek()[:_PREVIEW_BYTES]
    if prefix.startswith((_PARQUET_SIGNATURE, *WORKBOOK_SIGNATURES)):
        return []
    lines = prefix.decode(detect_prefix_encoding(prefix, path), errors="replace").splitlines()
    return [line for line in lines if line.strip()][:_PREVIEW_LINES]


def _read_raw_tables(
    file: io.BufferedReader, prefix: bytes, path: PathLike, limit_mb: int
) -> Iterator[_RawTable]:
    """Read `file` in the format that its first bytes, `prefix`, indicate."""
    if prefix.startswith(_PARQUET_SIGNATURE):
        frame = pd.read_parquet(io.BytesIO(file.read()))
        yield _RawTable(str(path), _convert_frame_to_text(frame))
    elif prefix.startswith(WORKBOOK_SIGNATURES):
        for sheet_name, cells in read_worksheets(file, path):
            yield _RawTable(f"{path}, sheet {sheet_name!r}", [cells], sheet_name=sheet_name)
    else:
        text_blocks = decode_blocks(file, path, limit_mb, _BLOCK_CHARACTERS)
        first_block = next(text_blocks, "")
        delimiter = detect_delimiter(first_block)
        blocks = (split_cells(text, delimiter, path) for text in chain([first_block], text_blocks))
        yield _RawTable(str(path), blocks, dot_is_decimal=delimiter == ",")


def _build_sheets(table: _RawTable, locale: Locale, notes: list[str]) -> Iterator[Sheet]:
    """Strip the cells of each block, number its rows, and drop the blank rows."""
    first_row_number = 1
    for block in table.blocks:
        cells = pd.DataFrame(
            {index: block[index].fillna("").astype(str).str.strip() for index in block}
        )
        cells.index = pd.RangeIndex(first_row_number, first_row_number + len(cells))
        first_row_number += len(cells)
        yield Sheet(
            source=table.source,
            sheet_name=table.sheet_name,
            cells=cells[(cells != "").any(axis=1)],
            locale=locale,
            dot_is_decimal=table.dot_is_decimal,
            notes=notes,
        )


def _convert_frame_to_text(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield a DataFrame as blocks of text cells, with its column names as the first row."""
    has_default_index = frame.index.name is None and pd.api.types.is_integer_dtype(frame.index)
    if not has_default_index:
        frame = frame.reset_index(allow_duplicates=True)
    header = pd.DataFrame([["" if isinstance(name, int) else str(name) for name in frame.columns]])
    column_count = frame.shape[1]
    rows_per_block = _BLOCK_CHARACTERS // _MEAN_CELL_CHARACTERS // max(column_count, 1)
    for start in range(0, max(len(frame), 1), rows_per_block):
        rows = frame.iloc[start : start + rows_per_block].reset_index(drop=True)
        block = pd.DataFrame(
            {index: _convert_series_to_text(rows.iloc[:, index]) for index in range(column_count)}
        )
        if start == 0:
            block = pd.concat([header.astype(str), block], ignore_index=True)
        yield block


def _convert_series_to_text(series: pd.Series) -> pd.Series:
    if series.dtype in (float, int):  # Arrow formats numbers ten times as fast as pandas
        return pa.array(series).cast(pa.string()).to_pandas()
    return series.astype(str)
