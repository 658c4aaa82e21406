"""Find the time, price and zone columns of a price table."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from flexhall import tables
from flexhall.bidding.readers.price_headers import (
    extract_headers,
    is_interval_end,
    normalize_header,
)
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.tables import CellType, Column, Sheet
from flexhall.utils.text import format_list

# A key is a header after `normalize_header`. Each list of keys is in order of preference.
PRICE_KEYS = {
    "energy": (
        "total_lmp_rt",
        "total_lmp_da",
        "total_lmp",
        "lbmp",
        "lmp",
        "energy_price",
        "price",
        "energy",
    ),
    "reserve": (
        "reg_ccp",
        "rmccp",
        "nyca_regulation_capacity",
        "regulation_capacity",
        "capability",
        "capability_price",
        "reserve",
        "reserve_price",
        "regulation",
        "regulation_price",
        "reg",
        "reg_price",
        "reg_capacity",
    ),
    "performance": ("reg_pcp", "rmpcp", "performance", "performance_price"),
}
ZONE_KEYS = ("pnode_name", "name", "location", "zone", "locale", "node")
SERVICE_KEYS = ("service", "ancillary_service")
TIME_WORDS = {"time", "timestamp", "datetime", "date", "start", "end", "ending", "interval"}
HOUR_KEY_PATTERN = "he|hour(_ending|_beginning)?"
NON_ENERGY_KEY_PATTERN = r"sync|spin|reg|reserve|capa|mile|signal|load|[mk]wh?$"

# Only the exports of these markets have these columns.
PJM_KEY = "datetime_beginning_ept"
NYISO_KEY = "ptid"
EASTERN_TIMEZONE = "America/New_York"

DOLLAR_SIGN_PATTERN = r"^([-(]?)\$ *([-.0-9])"
REGULATION_SERVICE_PATTERN = r"(?i)\breg(?:ulation)?\b"
FALSE_VALUES = ["false", "0", "no", "falsch", "faux"]
MAX_COLUMNS_FOR_UNNAMED_PRICE = 3
MAX_COLUMNS_IN_MESSAGE = 6
MAX_HEADER_LENGTH_IN_MESSAGE = 30


@dataclass(frozen=True)
class PriceTable:
    """The columns of a price table, without superseded rows and rows of other services.

    Attributes:
        sheet: The sheet that contains the table.
        columns: Every column, by key.
        price_columns: The prices, by price type.
        time_column: Each row's timestamp, or its date if there is a `time_of_day_column`.
        time_of_day_column: The time of day, if it is separate from the date.
        end_column: The end of each interval, if the table has both its start and its end.
        timezone: The market's time zone, if the table is a PJM or NYISO export.
    """

    sheet: Sheet
    columns: dict[str, Column]
    price_columns: dict[str, Column]
    time_column: Column
    time_of_day_column: Column | None
    end_column: Column | None
    timezone: str | None

    @property
    def zone_column(self) -> Column | None:
        """The first column that distinguishes several zones, or else any that names one."""
        candidates = [self.columns[key] for key in ZONE_KEYS if key in self.columns]
        for column in candidates:
            if column.text.nunique() > 1:
                return column
        return candidates[0] if candidates else None

    @property
    def is_nyiso(self) -> bool:
        return NYISO_KEY in self.columns


class _TimeColumns(NamedTuple):
    time: Column
    time_of_day: Column | None
    end: Column | None
    indices: list[int]  # every column that contains times, including unused ones


def extract_price_table(sheet: Sheet) -> PriceTable | None:
    """Detect the columns of a sheet, or return None if it has no rows of numbers.

    Notes on assumed and unused columns are appended to `sheet.notes`.

    Raises:
        InputError: If the sheet has numbers, but no times or no recognized price.
    """
    sheet = _strip_dollar_signs(sheet)
    cell_types = tables.infer_column_types(sheet)
    numeric_indices = _list_columns_of_type(cell_types, "number")
    if not numeric_indices:
        return None
    header_rows, body = _split_header_and_body(sheet, cell_types)
    if body.empty:
        return None
    headers = extract_headers(header_rows, len(cell_types))
    keys = {
        index: normalize_header(header) or f"column_{index + 1}"
        for index, header in headers.items()
    }

    is_market_export = bool({PJM_KEY, NYISO_KEY} & set(keys.values()))
    if is_market_export:
        sheet = _apply_market_locale(sheet)
    body = _drop_superseded_and_other_service_rows(sheet, body, keys)
    columns = {
        index: Column(sheet, headers[index] or f"column {index + 1}", body[index]) for index in body
    }

    time_columns = _find_time_columns(sheet, columns, keys, cell_types)
    value_keys = {
        index: keys[index] for index in numeric_indices if index not in time_columns.indices
    }
    price_indices = _select_price_columns(sheet, columns, value_keys)
    unused_columns = [columns[index] for index in value_keys if index not in price_indices.values()]
    if unused_columns and not is_market_export:
        sheet.notes.append(_describe_unused_columns(sheet, unused_columns))
    return PriceTable(
        sheet=sheet,
        columns={keys[index]: columns[index] for index in reversed(columns)},  # the leftmost wins
        price_columns={price_type: columns[index] for price_type, index in price_indices.items()},
        time_column=time_columns.time,
        time_of_day_column=time_columns.time_of_day,
        end_column=time_columns.end,
        timezone=EASTERN_TIMEZONE if is_market_export else None,
    )


def _list_columns_of_type(cell_types: dict[int, CellType], *accepted_types: CellType) -> list[int]:
    return [index for index, cell_type in cell_types.items() if cell_type in accepted_types]


def _split_header_and_body(
    sheet: Sheet, cell_types: dict[int, CellType]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the header rows and the data rows, which have a timestamp or else a number."""
    numeric_indices = _list_columns_of_type(cell_types, "number")
    if timestamp_indices := _list_columns_of_type(cell_types, "timestamp", "date"):
        return tables.split_header_and_body(
            sheet, {timestamp_indices[0]: "timestamp"}, numeric_indices
        )
    return tables.split_header_and_body(sheet, {numeric_indices[0]: "number"}, numeric_indices)


def _strip_dollar_signs(sheet: Sheet) -> Sheet:
    cells = sheet.cells.apply(
        lambda text: text.str.replace(DOLLAR_SIGN_PATTERN, r"\1\2", regex=True)
    )
    return replace(sheet, cells=cells)


def _apply_market_locale(sheet: Sheet) -> Sheet:
    """Set Eastern time and, by default, month-first dates, which PJM and NYISO both use."""
    update = {"timezone": EASTERN_TIMEZONE, "date_order": sheet.locale.date_order or "mdy"}
    return replace(sheet, locale=sheet.locale.model_copy(update=update))


def _drop_superseded_and_other_service_rows(
    sheet: Sheet, body: pd.DataFrame, keys: dict[int, str]
) -> pd.DataFrame:
    for index, key in keys.items():
        if key == "row_is_current":
            body = body[~body[index].str.lower().isin(FALSE_VALUES)]
        elif key in SERVICE_KEYS:
            services = body[index]
            body = body[services.str.normalize("NFKC").str.contains(REGULATION_SERVICE_PATTERN)]
            if body.empty:
                raise _build_no_price_error(sheet, f"its rows are of {services.iloc[0][:60]!r}")
    return body


def _find_time_columns(
    sheet: Sheet, columns: dict[int, Column], keys: dict[int, str], cell_types: dict[int, CellType]
) -> _TimeColumns:
    indices = _list_columns_of_type(cell_types, "timestamp", "date")
    if not indices:
        numeric_indices = _list_columns_of_type(cell_types, "number")
        indices = [index for index in numeric_indices if set(keys[index].split("_")) & TIME_WORDS]
    if not indices:
        raise InputError(f"{sheet.source} has no column of times; add the time of each price")

    def get_sort_key(index: int) -> tuple[bool, bool, bool]:
        # Prefer interval starts, which need no estimated duration, and then unambiguous UTC times.
        key = keys[index]
        return "modified" in key, is_interval_end(columns[index].name), "utc" not in key

    time_index = min(indices, key=get_sort_key)
    time_of_day_column = None
    if cell_types[time_index] == "date":
        hour_index = _find_hour_column(columns, keys)
        if hour_index is not None:
            time_of_day_column = _convert_hours_to_time_of_day(
                columns[hour_index], keys[hour_index]
            )
            indices = [*indices, hour_index]
        elif time_of_day_indices := _list_columns_of_type(cell_types, "time_of_day"):
            time_of_day_column = columns[time_of_day_indices[0]]
    end_columns = (
        columns[index]
        for index in indices
        if cell_types[index] == "timestamp"
        and is_interval_end(columns[index].name)
        and index != time_index
    )
    return _TimeColumns(columns[time_index], time_of_day_column, next(end_columns, None), indices)


def _find_hour_column(columns: dict[int, Column], keys: dict[int, str]) -> int | None:
    for index, key in keys.items():
        is_named_hour = re.fullmatch(HOUR_KEY_PATTERN, key)
        if is_named_hour and columns[index].text.str.fullmatch("[0-9][0-9]?").all():
            return index
    return None


def _convert_hours_to_time_of_day(column: Column, key: str) -> Column:
    """Convert hour numbers to times of day. Hours from 1 to 24 are the ends of their intervals."""
    is_hour_ending = key == "hour" and column.text.astype(int).max() == 24
    name = f"{column.name} ending" if is_hour_ending else column.name
    return replace(column, name=name, text=column.text + ":00")


def _select_price_columns(
    sheet: Sheet, columns: dict[int, Column], value_keys: dict[int, str]
) -> dict[str, int]:
    """Return the column index of each price type, from among the columns in `value_keys`."""
    price_indices = {}
    for price_type, price_keys in PRICE_KEYS.items():
        best_key = next((key for key in price_keys if key in value_keys.values()), None)
        if best_key is None:
            continue
        first_index, *duplicate_indices = (
            index for index, key in value_keys.items() if key == best_key
        )
        for index in duplicate_indices:
            columns[index].validate_rows(
                columns[index].text == columns[first_index].text,
                "differs from the other column of that name; remove one",
            )
        price_indices[price_type] = first_index
    return price_indices or {"energy": _assume_energy_column(sheet, columns, value_keys)}


def _assume_energy_column(
    sheet: Sheet, columns: dict[int, Column], value_keys: dict[int, str]
) -> int:
    """Return a narrow table's only value column, unless its header names another quantity."""
    if len(columns) <= MAX_COLUMNS_FOR_UNNAMED_PRICE and len(value_keys) == 1:
        ((index, key),) = value_keys.items()
        if not re.search(NON_ENERGY_KEY_PATTERN, key):
            name = columns[index].name
            message = f"{sheet.source}: {name} is assumed to be the price of energy."
            sheet.notes.append(Diagnostic("assumed_energy_column", message, column=name))
            return index
    names = [columns[index].name[:MAX_HEADER_LENGTH_IN_MESSAGE] for index in value_keys]
    name_list = ", ".join(names[:MAX_COLUMNS_IN_MESSAGE]) or "none"
    raise _build_no_price_error(sheet, f"its numeric columns are {name_list}")


def _describe_unused_columns(sheet: Sheet, columns: list[Column]) -> Diagnostic:
    names = [column.name[:MAX_HEADER_LENGTH_IN_MESSAGE] for column in columns]
    message = f"{sheet.source}: no price is read from {format_list(names)}."
    return Diagnostic("unused_price_columns", message, columns=names)


def _build_no_price_error(sheet: Sheet, reason: str) -> InputError:
    return InputError(
        f"{sheet.source} contains no price of energy or regulation: {reason}. Provide PJM's "
        "rt_hrl_lmps or reserve_market_results for REG, NYISO's LBMP or ancillary prices, or a "
        "table of time, energy_usd_per_mwh and reserve_usd_per_mwh"
    )
