import pandas as pd
import pytest

from flexhall.config import Locale
from flexhall.tables import Column, Sheet


@pytest.fixture
def make_column():
    """A function that builds a column named "x" of data.csv, with its first cell in row 2."""

    def build_column(cells, **locale_keys):
        text = pd.Series(cells, index=range(2, 2 + len(cells)), dtype=str)
        sheet = Sheet(
            source="data.csv",
            sheet_name=None,
            cells=text.to_frame(),
            locale=Locale(**locale_keys),
            dot_is_decimal=False,
            notes=[],
        )
        return Column(sheet, "x", text)

    return build_column
