"""Decode text files in blocks, detect their delimiter, and split them into cells."""

import io
import re
from collections import Counter
from collections.abc import Iterator

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from flexhall.errors import InputError
from flexhall.utils.files import PathLike, detect_encoding, validate_size

MAX_CELLS = 50_000_000
MAX_COLUMNS = 20_000

# In order of preference. The comma is last because it also occurs inside numbers.
_DELIMITERS = "\t;|,"
_DELIMITER_SAMPLE_CHARACTERS = 200_000
_MIN_SCORE_RELATIVE_TO_BEST = 0.6
_MIN_DELIMITED_LINE_SHARE = 0.1

_MAX_UNTRIMMED_PREFIX_BYTES = 50_000
_MAX_QUOTED_CELL_LINES = 1000
_MAX_QUOTED_LINE_CHARACTERS = 10_000


def detect_prefix_encoding(prefix: bytes, source: PathLike) -> str:
    """Detect a file's encoding from its first bytes, which may end inside a character."""
    if len(prefix) > _MAX_UNTRIMMED_PREFIX_BYTES:
        line_end = prefix.rfind(b"\n") + 1
        even_length = line_end - line_end % 2  # UTF-16 has two-byte code units
        prefix = prefix[:even_length] or prefix
    return detect_encoding(prefix, source)


def decode_blocks(
    file: io.BufferedReader, source: PathLike, limit_mb: int, block_characters: int
) -> Iterator[str]:
    """Yield the text of `file` in blocks of about `block_characters` that end between rows."""
    encoding = detect_prefix_encoding(file.peek(), source)
    character_count = 0
    with io.TextIOWrapper(file, encoding, errors="replace", newline="") as stream:
        while block := stream.read(block_characters) + stream.readline(block_characters):
            continuation = _read_to_closing_quote(stream, block.count('"'))
            character_count += len(block)
            validate_size(character_count, limit_mb, source)
            yield block + continuation


def _read_to_closing_quote(stream: io.TextIOWrapper, quote_count: int) -> str:
    """Read lines while `quote_count` is odd, since a quoted cell may contain line breaks."""
    lines: list[str] = []
    while quote_count % 2 and len(lines) < _MAX_QUOTED_CELL_LINES:
        lines.append(stream.readline(_MAX_QUOTED_LINE_CHARACTERS))
        quote_count += lines[-1].count('"')
    return "".join(lines)


def detect_delimiter(text: str) -> str:
    """Return the delimiter that splits the most lines into the same number of cells.

    The result is a tab for a single column, which then stays unsplit.
    """
    sample_lines = text[:_DELIMITER_SAMPLE_CHARACTERS].splitlines()
    lines = [re.sub('"[^"]*"', "", line) for line in sample_lines if line.strip()]
    if _is_single_decimal_comma_column(lines):
        return "\t"
    scores = {delimiter: _count_consistent_lines(lines, delimiter) for delimiter in _DELIMITERS}
    min_score = _MIN_SCORE_RELATIVE_TO_BEST * max(scores.values())
    best_delimiter = next(delimiter for delimiter, score in scores.items() if score >= min_score)
    if scores[best_delimiter] > _MIN_DELIMITED_LINE_SHARE * len(lines):
        return best_delimiter
    return " " if _is_space_separated_pairs(lines) else "\t"


def _is_single_decimal_comma_column(lines: list[str]) -> bool:
    """Distinguish "0,25" as one number from an index and a value: an index would increase."""
    matches = (re.fullmatch(r"(-?\d{1,9})(,\d+)?", line) for line in lines)
    integer_parts = [int(match[1]) for match in matches if match]
    is_increasing = integer_parts == sorted(set(integer_parts))
    return len(integer_parts) > len(lines) / 2 and not is_increasing


def _count_consistent_lines(lines: list[str], delimiter: str) -> int:
    """Count the lines that have the most common nonzero number of delimiters."""
    frequencies = Counter(line.count(delimiter) for line in lines if delimiter in line)
    return max(frequencies.values(), default=0)


def _is_space_separated_pairs(lines: list[str]) -> bool:
    """Return whether most lines are a time and a number, separated by spaces."""
    pair_count = sum(bool(re.fullmatch(r" *[\d.:]+ +[-+\d.eE]+ *", line)) for line in lines)
    return pair_count > len(lines) / 2


def split_cells(text: str, delimiter: str, source: PathLike) -> pd.DataFrame:
    """Split text into a grid with one row for each line, as wide as the longest line."""
    if not text:
        return pd.DataFrame()
    normalized_text = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")
    lines = pc.split_pattern(pa.array([normalized_text], pa.large_string()), "\n").values
    delimiter_counts = pc.count_substring(lines, delimiter).to_numpy()
    column_count = 1 + int(delimiter_counts.max())
    validate_cell_count(source, len(lines), column_count)
    if '"' in text:
        return pd.read_csv(
            io.BytesIO(text.encode()),
            sep=delimiter,
            names=range(column_count),
            index_col=False,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )

    # Without quotes every delimiter ends a cell, and Arrow splits faster than the CSV parser.
    rows = pc.split_pattern(lines, delimiter)
    row_offsets = rows.offsets.to_numpy()[:-1]
    columns = {}
    for index in range(column_count):
        cell_offsets = pa.array(row_offsets + index, mask=index > delimiter_counts)
        columns[index] = rows.values.take(cell_offsets).to_pandas()
    return pd.DataFrame(columns)


def validate_cell_count(source: PathLike, row_count: int, column_count: int) -> None:
    if row_count * column_count > MAX_CELLS or column_count > MAX_COLUMNS:
        raise InputError(
            f"{source} has at least {row_count:,} rows of up to {column_count:,} columns, but the "
            f"limits are {MAX_CELLS:,} cells and {MAX_COLUMNS:,} columns; use a smaller table"
        )
