"""Extract the text columns of a job log from sacct's output or from any table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from flexhall import tables
from flexhall.bidding.readers.job_headers import find_header_row, map_roles_to_indices
from flexhall.bidding.readers.sacct import is_pipe_delimited, read_sacct_blocks
from flexhall.bidding.readers.skip_reasons import SkipReason
from flexhall.bidding.workload.job_log import MAX_LOG_FILE_MB
from flexhall.config import Locale
from flexhall.errors import InputError
from flexhall.tables import Column, Sheet, TableSource

MAX_JOB_COUNT = 20_000_000
HEADER_SEARCH_ROWS = 100
STEP_ID_PATTERN = r"^(\d[\d_+]*)\..*"  # the group is the ID of the step's job
ROLES_BLANK_IN_STEPS = ["partition", "limit", "limit_minutes"]


def read_job_columns(
    source: TableSource,
    locale: Locale,
    column_names: Sequence[str] | None,
    skip_counts: Counter[SkipReason],
) -> dict[str, Column]:
    """Return the columns that have a role, by role name, without the rows of job steps.

    `column_names` is the header of a log that has none. Skipped rows are added to `skip_counts`.
    """
    if isinstance(source, pd.DataFrame | pd.Series) or not is_pipe_delimited(source):
        blocks = _read_table_blocks(source, locale, column_names)
    else:
        blocks = read_sacct_blocks(source, locale, column_names, skip_counts)
    parts: list[pd.DataFrame] = []
    job_count = 0
    for block in blocks:
        previous_job = parts[-1].tail(1) if parts else block.cells[:0]
        is_step = _find_job_steps(block.cells, previous_job)
        skip_counts[SkipReason.JOB_STEP] += int(is_step.sum())
        parts.append(block.cells[~is_step])
        job_count += len(parts[-1])
        if job_count > MAX_JOB_COUNT:
            raise InputError(
                f"{block.source} has over {MAX_JOB_COUNT:,} jobs; export a shorter period"
            )
    cells = pd.concat(parts).fillna("")
    if not cells.index.is_unique:  # each sheet of a workbook numbers its rows from 1
        cells = cells.reset_index(drop=True)
    sheet = replace(block, cells=cells)
    return {role: Column(sheet, role, cells[role]) for role in cells}


def _find_job_steps(cells: pd.DataFrame, previous_job: pd.DataFrame) -> pd.Series:
    """Return the mask of the rows that are steps of a job, such as `123.batch` after job `123`.

    `previous_job` is the last job of the previous block, whose steps may be in `cells`. In a log
    with no job IDs, the steps are the rows with neither a partition nor a time limit.
    """
    if "id" not in cells:
        job_only_cells = cells[cells.columns.intersection(ROLES_BLANK_IN_STEPS)]
        return (job_only_cells == "").all(axis=1) & (len(job_only_cells.columns) > 1)
    ids = cells["id"]
    parent_ids = ids.str.replace(STEP_ID_PATTERN, r"\1", regex=True)
    has_suffix = parent_ids != ids
    job_ids = pa.array(pd.concat([ids[~has_suffix], previous_job.get("id")]))
    has_parent = pc.is_in(pa.array(parent_ids), job_ids).to_numpy(zero_copy_only=False)
    return has_suffix & (has_parent | ids.str.endswith((".batch", ".extern")))


def _read_table_blocks(
    source: TableSource, locale: Locale, column_names: Sequence[str] | None
) -> Iterator[Sheet]:
    """Yield the rows of every sheet that contains jobs, with one column for each role."""
    errors = []
    has_job_sheet = False
    all_blocks = tables.read_blocks(source, locale, MAX_LOG_FILE_MB)
    for sheet_source, blocks in groupby(all_blocks, lambda block: block.source):
        first_block = next(blocks)
        if column_names:
            candidate_rows = [column_names]
        else:
            candidate_rows = first_block.cells.head(HEADER_SEARCH_ROWS).to_numpy().tolist()
        try:
            header_index = find_header_row(sheet_source, candidate_rows)
        except InputError as error:
            errors.append(error)
            continue
        has_job_sheet = True
        index_by_role = map_roles_to_indices(candidate_rows[header_index])
        first_row_number = 0 if column_names else first_block.cells.index[header_index] + 1
        for block in chain([first_block], blocks):
            cells = block.cells.loc[first_row_number:]
            cells = cells.reindex(columns=index_by_role.values(), fill_value="")
            yield replace(block, cells=cells.set_axis(list(index_by_role), axis=1))
    if not has_job_sheet:
        raise errors[0]
