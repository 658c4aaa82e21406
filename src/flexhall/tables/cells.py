"""Containers of unparsed text cells, which keep row numbers for error messages."""

from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from flexhall.config import Locale
from flexhall.errors import InputError
from flexhall.utils.arrays import IndexArray

MAX_QUOTED_CHARACTERS = 60


@dataclass(frozen=True)
class Sheet:
    """A grid of text cells, including any title, header and footer rows.

    Attributes:
        source: The file name, and the worksheet of a workbook, for messages.
        sheet_name: Name of the worksheet, or None if the source is not a workbook.
        cells: Stripped text, indexed by 1-based row number, without blank rows.
        locale: Conventions for ambiguous timestamps and numbers.
        dot_is_decimal: Whether the file format itself implies that "1.200" is 1.2.
        notes: Corrections and warnings that parsers append. All sheets of a source share the list.
    """

    source: str
    sheet_name: str | None
    cells: pd.DataFrame
    locale: Locale
    dot_is_decimal: bool
    notes: list[str]


@dataclass(frozen=True)
class Column:
    """The text cells of one column.

    Attributes:
        sheet: The sheet that the column belongs to.
        name: Name of the column in messages.
        text: The cells, indexed by row number.
    """

    sheet: Sheet
    name: str
    text: pd.Series

    def raise_for_rows(self, is_invalid: Any, message: str) -> NoReturn:
        """Raise an `InputError` with the file, row, column and value of the first invalid cell.

        Args:
            is_invalid: Boolean mask over the rows, with at least one True.
            message: The constraint and the fix. It follows the quoted value, as in
                "must be an integer; correct it".
        """
        row_number, value = next(iter(self.text[is_invalid].items()))
        location = f"{self.sheet.source}, row {row_number}, {self.name}"
        raise InputError(f"{location}: {value[:MAX_QUOTED_CHARACTERS]!r} {message}")

    def validate_rows(self, is_valid: Any, message: str) -> None:
        """Call `raise_for_rows` unless the boolean mask `is_valid` is True for every row."""
        if not is_valid.all():
            self.raise_for_rows(~is_valid, message)

    def factorize_text(self) -> tuple["Column", IndexArray]:
        """Deduplicate the cells, so that each distinct value is parsed only once.

        Returns:
            A column of the distinct values, each at the row number where it first occurs, and for
            each original row the index of its value in that column.
        """
        codes, unique_values = pd.factorize(self.text)
        # Codes are assigned in order of appearance, so the running maximum rises at each new value.
        first_indices = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        unique_text = pd.Series(unique_values, index=self.text.index[first_indices])
        return replace(self, text=unique_text), codes
