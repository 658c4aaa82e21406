import pytest

from flexhall import InputError
from flexhall.tables import parse_numbers


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        pytest.param("1,234.5", 1234.5, id="grouping_comma"),
        pytest.param("1.234,5", 1234.5, id="decimal_comma"),
        pytest.param("1 234,5", 1234.5, id="grouping_space"),
        pytest.param("(2.5)", -2.5, id="accounting_negative"),
        pytest.param("2.5-", -2.5, id="trailing_minus"),
        pytest.param("21.5 °C", 21.5, id="unit"),
        pytest.param("50%", 0.5, id="percent"),
    ],
)
def test_parse_numbers_accepts_notation(make_column, cell, expected):
    assert parse_numbers(make_column([cell])).tolist() == [expected]


def test_parse_numbers_uses_locale_for_ambiguous_separator(make_column):
    assert parse_numbers(make_column(["1.200"], decimal=",")).tolist() == [1200]


def test_parse_numbers_error_names_file_row_column_value_and_fix(make_column):
    with pytest.raises(InputError, match=r"data.csv, row 4, x: '1.200' .* set decimal"):
        parse_numbers(make_column(["7", "7", "1.200"]))
