"""Split the pipe-delimited output of `sacct --parsable` and `--parsable2` into cells.

sacct quotes nothing, so a free-text field such as a job's name may contain pipes and line breaks
that are not delimiters.
"""

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from flexhall import tables
from flexhall.bidding.readers.job_headers import (
    find_header_row,
    map_roles_to_indices,
    validate_header,
)
from flexhall.bidding.readers.skip_reasons import SkipReason
from flexhall.bidding.workload.job_log import MAX_LOG_FILE_MB
from flexhall.config import Locale
from flexhall.errors import InputError
from flexhall.tables import Sheet
from flexhall.utils.arrays import IndexArray
from flexhall.utils.files import PathLike
from flexhall.utils.text import compact_name

FREE_TEXT_HEADERS = {
    "submitline",
    "jobname",
    "comment",
    "admincomment",
    "systemcomment",
    "constraints",
    "workdir",
    "extra",
}

# A line with extra pipes has been split correctly if its cells match these patterns, by role.
TOKEN_PATTERN = r"\d[\w:.+\[\],%-]*|[A-Z]\w+"  # an ID, a time, a duration or a word like Unknown
COUNT_PATTERN = r"[\d.]*[KMGT]?"
CELL_PATTERNS = {
    "id": TOKEN_PATTERN,
    "submit": r"\d[\d:T-]{9,}",
    "start": TOKEN_PATTERN,
    "end": TOKEN_PATTERN,
    "run": TOKEN_PATTERN,
    "limit": TOKEN_PATTERN,
    "nodes": COUNT_PATTERN,
    "cores": COUNT_PATTERN,
    "energy": COUNT_PATTERN,
}


def is_pipe_delimited(path: PathLike) -> bool:
    lines = tables.read_first_lines(path)
    return sum(line.count("|") > 1 for line in lines) > len(lines) / 2


def read_sacct_blocks(
    path: PathLike,
    locale: Locale,
    column_names: Sequence[str] | None,
    skip_counts: Counter[SkipReason],
) -> Iterator[Sheet]:
    """Yield the file in blocks of rows, with one column for each role that it contains.

    `column_names` is the header of a file that has none. Malformed lines are counted in
    `skip_counts`.
    """
    header = _resolve_header(path, column_names)
    first_line_number = 1
    for text in tables.read_text_blocks(path, MAX_LOG_FILE_MB):
        cells, malformed_count = _split_lines(text, header)
        skip_counts[SkipReason.MALFORMED_LINE] += malformed_count
        cells = cells.set_axis(cells.index + first_line_number)
        yield Sheet(str(path), None, cells, locale, dot_is_decimal=True, notes=[])
        first_line_number += text.count("\n")


def _resolve_header(path: PathLike, column_names: Sequence[str] | None) -> list[str]:
    rows = [line.split("|") for line in tables.read_first_lines(path)]
    if not column_names:
        return rows[find_header_row(str(path), rows)]
    validate_header(str(path), column_names)
    field_count = statistics.mode(map(len, rows))
    # With --parsable, each line ends with a pipe and so has one more, empty field.
    if not 0 <= field_count - len(column_names) <= 1:
        raise InputError(
            f"{path} has {field_count} columns, but columns names {len(column_names)}; "
            "name every column"
        )
    return [*column_names, ""][:field_count]


def _split_lines(text: str, header: list[str]) -> tuple[pd.DataFrame, int]:
    """Return the cells by line index and role, and the number of lines that are malformed.

    A line with extra pipes is recovered if they can all be attributed to one free-text column.
    """
    index_by_role = map_roles_to_indices(header)
    lines = pa.array(text.rstrip("\r\n").split("\n"), pa.large_string())
    rows = pc.split_pattern(lines, "|")
    field_counts = pc.list_value_length(rows).to_numpy()
    extra_counts = field_counts - len(header)
    parts = [_extract_cells(rows, np.flatnonzero(extra_counts == 0), index_by_role)]

    is_too_long = extra_counts > 0
    for text_index, name in enumerate(header):
        if compact_name(name) not in FREE_TEXT_HEADERS or not is_too_long.any():
            continue
        line_indices = np.flatnonzero(is_too_long)
        shifted_indices = {
            role: index + extra_counts[line_indices] if index > text_index else index
            for role, index in index_by_role.items()
        }
        recovered_cells = _select_plausible_rows(
            _extract_cells(rows, line_indices, shifted_indices)
        )
        parts.append(recovered_cells)
        is_too_long[recovered_cells.index] = False

    is_too_short = (extra_counts < 0) & (field_counts > 1)  # a line with no pipe is not a record
    return pd.concat(parts).sort_index(), int((is_too_long | is_too_short).sum())


def _extract_cells(
    rows: pa.Array, line_indices: IndexArray, field_indices: Mapping[str, int | IndexArray]
) -> pd.DataFrame:
    """Gather one field for each role from the selected lines, at a fixed or per-line index."""
    line_offsets = rows.offsets.to_numpy()[line_indices].astype(np.intp)
    cells = {
        role: pc.utf8_trim(rows.values.take(line_offsets + field_index), ' "\r')
        for role, field_index in field_indices.items()
    }
    return pa.table(cells).to_pandas().set_axis(line_indices)


def _select_plausible_rows(cells: pd.DataFrame) -> pd.DataFrame:
    matches = [
        cells[role].str.fullmatch(CELL_PATTERNS[role]) for role in cells if role in CELL_PATTERNS
    ]
    return cells[np.all(matches, axis=0)]
