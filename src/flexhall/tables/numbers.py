"""Parse numbers with either decimal separator, digit grouping, units and percent signs."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from flexhall.tables.cells import Column
from flexhall.utils.arrays import FloatArray

MISSING_VALUE_STRINGS = ["", "-", "--", "na", "n/a", "#n/a", "nan", "nat", "null", "none"]

_UNIT_SUFFIX_PATTERN = r"([0-9]) ?(?P<unit>[°o] ?[CF]|deg ?[CF]|[kM]?W|k?Pa|psi|bar|Hz|rpm|%RH)$"
# A space or an apostrophe before three digits or a percent sign, which are group 1.
_GROUPING_PATTERN = "[ '\u2019]" + r"(\d{3}\b|%)"
# A leading Unicode minus or en dash, accounting parentheses, or a trailing minus.
_NEGATIVE_PATTERN = r"^[−–](.)|^\((.+)\)$|^([0-9.,]+)-$"  # noqa: RUF001

_SEPARATOR_SAMPLE_ROWS = 10_000


def _build_number_pattern(decimal_separator: str, group_separator: str) -> str:
    integer = rf"[1-9]\d{{0,2}}(?:[{group_separator}]\d{{3}})+|\d+"
    mantissa = rf"(?:{integer})(?:[{decimal_separator}]\d*)?|[{decimal_separator}]\d+"
    number = rf"[+-]?(?:{mantissa})(?:[eE][+-]?\d+)?%?"
    return number.replace(r"\d", "[0-9]")  # \d would also match the digits of other scripts


# The number patterns are keyed by decimal separator.
_NUMBER_PATTERNS = {".": _build_number_pattern(".", ","), ",": _build_number_pattern(",", ".")}
_ANY_NUMBER_PATTERN = "|".join(f"(?:{pattern})" for pattern in _NUMBER_PATTERNS.values())


def is_number(text: pd.Series) -> pd.Series:
    """Return a mask of the cells that are numbers with either decimal separator."""
    return _normalize_notation(text).str.fullmatch(_ANY_NUMBER_PATTERN)


def parse_numbers(column: Column, word_values: dict[str, float] | None = None) -> FloatArray:
    """Parse a column of numbers. Missing values become NaN, and percentages become shares.

    Args:
        column: The cells to parse.
        word_values: The number that each lowercase word stands for. If this is not None, any other
            text becomes NaN instead of raising an error.

    Raises:
        InputError: If a cell is not a finite number, if the cells have different units, or if the
            decimal separator is ambiguous.
    """
    if column.sheet.dot_is_decimal:
        with suppress(pa.ArrowInvalid):  # fast path for a column of plain numbers
            values = pa.array(column.text).cast(pa.float64()).to_numpy()
            if not np.isinf(values).any():
                return values.copy()
    unique_column, codes = column.factorize_text()
    if word_values is None:
        return _parse_formatted_numbers(unique_column)[codes]
    text = unique_column.text
    numbers = _parse_formatted_numbers(replace(column, text=text.where(is_number(text), "")))
    word_numbers = text.str.lower().map(word_values).astype(float)
    return np.where(np.isnan(numbers), word_numbers, numbers)[codes]


def _parse_formatted_numbers(column: Column) -> FloatArray:
    text = column.text
    is_missing = text.str.lower().isin(MISSING_VALUE_STRINGS)
    needs_normalization = not (text.str.fullmatch(_NUMBER_PATTERNS["."]) | is_missing).all()
    if needs_normalization:  # slow, and unnecessary for most files
        _validate_single_unit(column)
        text = _normalize_notation(text)

    decimal_separator = _infer_decimal_separator(text[~is_missing])
    if decimal_separator is None:
        decimal_separator = _resolve_ambiguous_separator(column, text)
    column.validate_rows(
        text.str.fullmatch(_NUMBER_PATTERNS[decimal_separator]) | is_missing,
        f"is not a number with {decimal_separator!r} as its decimal separator; "
        "correct it or leave it blank",
    )

    group_separator = "," if decimal_separator == "." else "."
    text = text.str.replace(group_separator, "").str.replace(",", ".")
    numbers = text.str.removesuffix("%").mask(is_missing).astype("float64[pyarrow]")
    values = numbers.to_numpy(float, na_value=np.nan) / np.where(text.str.endswith("%"), 100, 1)
    column.validate_rows(~np.isinf(values), "is too large for a floating-point number; correct it")
    return values


def _validate_single_unit(column: Column) -> None:
    units = column.text.str.normalize("NFKC").str.extract(_UNIT_SUFFIX_PATTERN)["unit"]
    first_unit = next(iter(units.dropna()), None)
    column.validate_rows(
        units.isna() | (units == first_unit),
        f"has a different unit from the rows before ({first_unit}); "
        "use one unit for the whole column",
    )


def _normalize_notation(text: pd.Series) -> pd.Series:
    """Remove units and grouping spaces, and write each negative number with a leading hyphen."""
    text = text.str.normalize("NFKC").str.replace(_UNIT_SUFFIX_PATTERN, r"\1", regex=True)
    text = text.str.replace(_GROUPING_PATTERN, r"\1", regex=True)
    return text.str.replace(_NEGATIVE_PATTERN, r"-\1\2\3", regex=True)


def _infer_decimal_separator(text: pd.Series) -> str | None:
    """Return the decimal separator with which more cells are numbers, or None for a tie."""
    dot_count = text.str.fullmatch(_NUMBER_PATTERNS["."]).sum()
    comma_count = text.str.fullmatch(_NUMBER_PATTERNS[","]).sum()
    if dot_count == comma_count:
        return None
    return "." if dot_count > comma_count else ","


def _resolve_ambiguous_separator(column: Column, normalized_text: pd.Series) -> str:
    """Take the decimal separator from the file format, the rest of the sheet, or the locale."""
    sheet = column.sheet
    ambiguous_pattern = "," if sheet.dot_is_decimal else "[.,]"
    is_ambiguous = normalized_text.str.contains(ambiguous_pattern) & is_number(normalized_text)
    if not is_ambiguous.any():
        return "."
    sheet_sample = _normalize_notation(sheet.cells.head(_SEPARATOR_SAMPLE_ROWS).stack())
    separator = _infer_decimal_separator(sheet_sample) or sheet.locale.decimal
    if separator is None:
        column.raise_for_rows(
            is_ambiguous,
            'could contain a decimal or a thousands separator; set decimal = "." or decimal = "," '
            "at the top of the site file",
        )
    return separator
