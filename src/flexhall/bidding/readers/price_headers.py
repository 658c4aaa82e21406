"""Interpret the headers of a price table: names, units and time conventions."""

import re

import pandas as pd

from flexhall.utils.text import normalize_name

UNIT_SUFFIX_PATTERN = (
    r"(_in)?(_(usd|dollars|eur|gbp|cents?|c|ct|p))?(_per)?_([mk]whr?|mw_h|mw)$|_usd$"
)
# Without one of these marks, "MWh" in a header is an amount of energy and not the unit of a price.
PRICE_MARK_PATTERN = r"(?i)[$€£¢/]|usd|dollar|cents|per\b|per_|price|lb?mp"
ENERGY_UNIT_PATTERN = r"(?i)wh\b|whr"
CENT_WORDS = {"cents", "cent", "c", "ct", "p"}
CENTS_PER_MWH_PATTERN = r"(?i)(cents?|¢)[\s_]*(/|per)?[\s_]*mwh"
INTERVAL_END_WORDS = {"end", "ending", "he"}


def extract_headers(header_rows: pd.DataFrame, data_column_count: int) -> dict[int, str]:
    """Return each column's header, followed by its unit if a row of units is below it.

    `header_rows` may include titles. `data_column_count` counts the columns of times or numbers.
    """
    filled_counts = (header_rows != "").sum(axis=1)
    is_title = filled_counts < min(data_column_count, 2)
    filled_counts = filled_counts[~is_title]
    if filled_counts.empty:
        return dict.fromkeys(header_rows.columns, "")
    name_row = header_rows.loc[filled_counts.tail(2).idxmax()]
    last_row = header_rows.iloc[-1]
    if last_row.name != name_row.name and last_row.str.contains(ENERGY_UNIT_PATTERN).any():
        return {
            index: f"{name} {last_row[index]}" if "wh" in last_row[index].lower() else name
            for index, name in name_row.items()
        }
    if filled_counts.iloc[-1] >= data_column_count:
        return dict(header_rows.loc[filled_counts.index[-1]])
    return dict(name_row)


def normalize_header(header: str) -> str:
    """Return the key of a header: "LBMP ($/MWHr)" is lbmp, but "Energy (MWh)" is energy_mwh."""
    key = normalize_name(header)
    if re.search(PRICE_MARK_PATTERN, header):
        return re.sub(UNIT_SUFFIX_PATTERN, "", key)
    return key


def is_interval_end(header: str) -> bool:
    """Return whether a time column's header says that its times are the ends of intervals."""
    return bool(INTERVAL_END_WORDS & _split_words(header))


def infer_usd_per_mwh_factor(header: str) -> float:
    """Return the factor that converts a price column to $/MWh."""
    words = _split_words(header)
    if not words & {"kwh", "kwhr"}:
        return 0.01 if re.search(CENTS_PER_MWH_PATTERN, header) else 1
    is_in_cents = "¢" in header or bool(words & CENT_WORDS)
    return 10 if is_in_cents else 1000


def _split_words(header: str) -> set[str]:
    return set(normalize_name(header).split("_"))
