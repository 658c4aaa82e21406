"""Read CSV, Excel and Parquet tables, and parse the timestamps and numbers in their cells."""

from flexhall.tables.cells import Column, Sheet
from flexhall.tables.date_order import infer_date_orders
from flexhall.tables.datetimes import (
    convert_to_unix_s,
    localize_to_utc,
    parse_dates,
    parse_time_of_day_s,
    parse_timestamps,
)
from flexhall.tables.layout import (
    CellType,
    infer_column_types,
    match_cell_type,
    read_named_columns,
    split_header_and_body,
)
from flexhall.tables.numbers import MISSING_VALUE_STRINGS, parse_numbers
from flexhall.tables.sheets import (
    TableSource,
    read_blocks,
    read_first_lines,
    read_sheets,
    read_text_blocks,
)

__all__ = [
    "MISSING_VALUE_STRINGS",
    "CellType",
    "Column",
    "Sheet",
    "TableSource",
    "convert_to_unix_s",
    "infer_column_types",
    "infer_date_orders",
    "localize_to_utc",
    "match_cell_type",
    "parse_dates",
    "parse_numbers",
    "parse_time_of_day_s",
    "parse_timestamps",
    "read_blocks",
    "read_first_lines",
    "read_named_columns",
    "read_sheets",
    "read_text_blocks",
    "split_header_and_body",
]
