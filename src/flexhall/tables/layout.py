"""Locate a table inside a sheet: detect its header, its data rows and its column types."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from flexhall.config import Locale
from flexhall.errors import InputError
from flexhall.tables.cells import Column, Sheet
from flexhall.tables.datetime_patterns import (
    DATE_PATTERN,
    EXCEL_DAY_PATTERN,
    TIME_OF_DAY_PATTERN,
    TIMESTAMP_PATTERN,
    match_pattern,
)
from flexhall.tables.numbers import is_number
from flexhall.tables.sheets import TableSource, read_sheets
from flexhall.utils.text import compact_name

# A "timestamp" is a date with an optional time of day, and an "excel_day" is a serial day number.
CellType: TypeAlias = Literal["date", "timestamp", "time_of_day", "excel_day", "number"]

_CELL_TYPE_PATTERNS = {
    "date": DATE_PATTERN,
    "timestamp": TIMESTAMP_PATTERN,
    "time_of_day": TIME_OF_DAY_PATTERN,
    "excel_day": EXCEL_DAY_PATTERN,
}
# In order of precedence, since every date is also a timestamp, and 20250304 is also a number.
_COLUMN_TYPES: tuple[CellType, ...] = ("date", "timestamp", "time_of_day", "number")

_SUMMARY_LABEL_PATTERN = r"(?i)(grand )?(mean|average|avg|total|sum|count|min|max|median)s?( .*|:)?"

_MAX_HEADER_SEARCH_ROWS = 100
_MAX_REPEATED_HEADER_ROWS = 3
_MAX_SUMMARY_ROWS = 4
_TYPE_SAMPLE_ROWS = 500
_INITIAL_DATA_SEARCH_ROWS = 200
# A column has a type if its typed cells exceed this share of those in the fullest column.
_MIN_TYPED_CELL_SHARE = 0.25


def read_named_columns(
    source: TableSource,
    locale: Locale,
    required_names: Sequence[str],
    optional_names: Sequence[str] = (),
    error_hint: str = "",
) -> dict[str, Column]:
    """Return the columns in `required_names`, and those in `optional_names` that exist, by name.

    The header is the first row of any worksheet that contains all of `required_names`, ignoring
    case, spacing and punctuation. If there is none, `error_hint` is appended to the error message.
    """
    requested_names = [*required_names, *optional_names]
    names_by_compact_name = {compact_name(name): name for name in requested_names}
    source_name = str(source)
    shortest_missing_names = list(required_names)
    for sheet in read_sheets(source, locale):
        source_name = sheet.source
        for row_number, header in sheet.cells.head(_MAX_HEADER_SEARCH_ROWS).iterrows():
            column_names = header.map(lambda cell: names_by_compact_name.get(compact_name(cell)))
            present_names = set(column_names)
            missing_names = [name for name in required_names if name not in present_names]
            if not missing_names:
                body = _drop_non_data_rows(sheet.cells.loc[row_number + 1 :], header)
                return {
                    name: _merge_duplicate_columns(sheet, name, body.loc[:, column_names == name])
                    for name in requested_names
                    if name in present_names
                }
            shortest_missing_names = min(shortest_missing_names, missing_names, key=len)
    raise InputError(
        f"{source_name} has no column {', '.join(shortest_missing_names)}; "
        f"its header must name {', '.join(required_names)}{error_hint}"
    )


def match_cell_type(text: pd.Series, cell_type: CellType) -> pd.Series:
    """Return a mask of the cells in `text` that are of `cell_type`."""
    if cell_type == "number":
        return is_number(text)
    return match_pattern(text, _CELL_TYPE_PATTERNS[cell_type])


def infer_column_types(sheet: Sheet) -> dict[int, CellType]:
    """Map column indices to their most frequent cell type, omitting text and blank columns."""
    sample = sheet.cells.iloc[:: max(len(sheet.cells) // _TYPE_SAMPLE_ROWS, 1)]
    column_types = {}
    match_counts = {}
    for index in sample:
        counts = [match_cell_type(sample[index], cell_type).sum() for cell_type in _COLUMN_TYPES]
        column_types[index] = _COLUMN_TYPES[int(np.argmax(counts))]
        match_counts[index] = max(counts)
    threshold = _MIN_TYPED_CELL_SHARE * max(match_counts.values(), default=0)
    return {index: column_types[index] for index in sample if match_counts[index] > threshold}


def split_header_and_body(
    sheet: Sheet, column_types: dict[int, CellType], numeric_indices: list[int]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Separate the rows above the data from the data, and drop footers and repeated headers.

    A data row has the cell type that `column_types` gives for each column index. A title or footer
    with a date may match too, so the data starts and ends only at a run of matching rows that has
    a number in one of the columns at `numeric_indices`.

    Returns:
        The title and header rows, and the data rows.
    """
    header_row_count = _count_rows_before_data(sheet.cells, column_types, numeric_indices)
    header_rows = sheet.cells.iloc[:header_row_count]
    body = sheet.cells.iloc[header_row_count:]
    if len(body):
        footer_row_count = _count_rows_before_data(body.iloc[::-1], column_types, numeric_indices)
        body = body.iloc[: len(body) - footer_row_count]
    for _, header in header_rows.tail(_MAX_REPEATED_HEADER_ROWS).iterrows():
        body = _drop_repeated_header(body, header)
    # In a single-column table a summary's label is above its value, so cut from the label onward.
    for row_number, row in body.tail(_MAX_SUMMARY_ROWS).iterrows():
        if _is_summary_row(row):
            return header_rows, body.loc[: row_number - 1]
    return header_rows, body


def _count_rows_before_data(
    rows: pd.DataFrame, column_types: dict[int, CellType], numeric_indices: list[int]
) -> int:
    # The data nearly always starts early, so try a prefix before matching every row.
    for candidates in (rows.head(_INITIAL_DATA_SEARCH_ROWS), rows):
        type_masks = [
            match_cell_type(candidates[index], cell_type)
            for index, cell_type in column_types.items()
        ]
        matches_types = np.all(type_masks, axis=0)
        has_number = np.any([is_number(candidates[index]) for index in numeric_indices], axis=0)
        is_data = matches_types & has_number
        if is_data.any():
            mismatch_indices = np.flatnonzero(~matches_types[: is_data.argmax()])
            return int(mismatch_indices.max(initial=-1)) + 1
    return len(rows)


def _merge_duplicate_columns(sheet: Sheet, name: str, duplicates: pd.DataFrame) -> Column:
    """Return the first of the columns with the same name, which must all be identical."""
    column = Column(sheet, name, duplicates.iloc[:, 0])
    column.validate_rows(
        duplicates.eq(column.text, axis=0).all(axis=1),
        f"differs from the other column named {name}; remove one of them",
    )
    return column


def _drop_non_data_rows(rows: pd.DataFrame, header: pd.Series) -> pd.DataFrame:
    """Drop repeated headers, a leading row of units, and trailing footnotes and summaries."""
    rows = _drop_repeated_header(rows, header)
    if len(rows) > 1 and _is_units_row(rows.iloc[0], next_row=rows.iloc[1]):
        rows = rows.iloc[1:]
    while len(rows) and (_is_footnote_row(rows.iloc[-1]) or _is_summary_row(rows.iloc[-1])):
        rows = rows.iloc[:-1]
    return rows


def _drop_repeated_header(rows: pd.DataFrame, header: pd.Series) -> pd.DataFrame:
    """Drop the copies of `header` that concatenated files contain."""
    return rows[(rows != header).any(axis=1)]


def _is_units_row(row: pd.Series, next_row: pd.Series) -> bool:
    """Return whether `row` has no digits, and has text above a number."""
    return not row.str.contains(r"\d").any() and bool((is_number(next_row) & (row != "")).any())


def _is_footnote_row(row: pd.Series) -> bool:
    return (row != "").sum() == 1


def _is_summary_row(row: pd.Series) -> bool:
    labels = row[(row != "") & ~is_number(row)]
    return len(labels) > 0 and bool(labels.str.fullmatch(_SUMMARY_LABEL_PATTERN).all())
