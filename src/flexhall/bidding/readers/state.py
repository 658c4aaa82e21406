"""Read a cluster's state from squeue's output or from a table of jobs."""

import numpy as np
import pandas as pd

from flexhall import tables
from flexhall.bidding.readers.squeue import SQUEUE_COMMAND, is_squeue_output, read_squeue
from flexhall.bidding.workload.job_types import build_workload
from flexhall.bidding.workload.state import State
from flexhall.bidding.workload.state_builder import build_state
from flexhall.config import Site
from flexhall.errors import InputError
from flexhall.tables import Column, TableSource
from flexhall.tables.sheets import MAX_FILE_MB
from flexhall.utils.arrays import BoolArray, FloatArray, IndexArray
from flexhall.utils.datetimes import DAY_S
from flexhall.utils.files import make_rereadable
from flexhall.utils.spelling import format_spelling_hint

REQUIRED_COLUMNS = ("job_type", "state", "age_s")
OPTIONAL_COLUMNS = ("run_s", "count", "work", "done_share", "nodes", "limit_s")
WAITING_STATE_NAMES = ("waiting", "pending", "pd", "queued")
RUNNING_STATE_NAMES = ("running", "r")
YEAR_S = 365 * DAY_S
MAX_JOBS_PER_ROW = 1e7
# `work` is a job's size, as a multiple of the mean size of its type.
MIN_WORK = 1e-6
MAX_WORK = 1e6
MIN_NODES = 1e-6


def read_state(table: TableSource, site: Site) -> State:
    """Read the jobs that are waiting and running in a cluster.

    Args:
        table: A file with squeue's output, or a CSV, Excel or Parquet file or a DataFrame with one
            row for each job or group of identical jobs. A table needs the columns `job_type`,
            `state` ("waiting" or "running") and `age_s` (seconds since submission), and for running
            jobs `run_s` (seconds since the start). The optional columns are `count` (jobs in the
            row), `work` (the job's size as a multiple of its type's mean size), `done_share` (the
            completed share of its work, from 0 to 1), and for a site with a job log `nodes` (its
            node count) and `limit_s` (its time limit in seconds). A header with no rows is an empty
            cluster.
        site: The site whose job types the jobs are assigned to.

    Returns:
        The state, for the `state` parameter of `bid` and `simulate`.

    Raises:
        InputError: If a column is missing, a value is invalid, or a job matches no job type.
    """
    if isinstance(table, pd.DataFrame | pd.Series):
        return _read_state_table(table, site)
    with make_rereadable(table, MAX_FILE_MB) as path:
        if not is_squeue_output(path):
            return _read_state_table(path, site)
        jobs, notes = read_squeue(path, site)
    return build_state(build_workload(site), jobs.assign(work=np.nan, done_share=np.nan), notes)


def resolve_state(site: Site, state: State | TableSource | None) -> State:
    """Read `state` if it is a table, and validate it against `site`. None is an empty cluster."""
    if state is None:
        return State()
    if not isinstance(state, State):
        state = read_state(state, site)
    type_count = len(site.job_types)
    if any((cohorts["type"] >= type_count).any() for cohorts in (state.waiting, state.running)):
        raise InputError(
            f"the state has more job types than the site, which has {type_count}; "
            "read the state with this site"
        )
    busy_nodes = state.running["count"] @ build_workload(site).nodes[state.running["type"]]
    server_count = site.require_cluster().servers
    if busy_nodes > server_count:
        raise InputError(
            f"the state's running jobs hold {busy_nodes:,.6g} nodes, but cluster.servers = "
            f"{server_count:,}; correct the table or the site file"
        )
    return state


def _read_state_table(source: TableSource, site: Site) -> State:
    hint = f", or it may be the output of {SQUEUE_COMMAND}"
    columns = tables.read_named_columns(source, site, REQUIRED_COLUMNS, OPTIONAL_COLUMNS, hint)
    type_indices = _parse_type_indices(columns["job_type"], site)
    is_running = _parse_is_running(columns)

    def parse_column(
        name: str, minimum: float, maximum: float, is_required: bool | BoolArray = False
    ) -> FloatArray:
        """Parse a numeric column. Cells are NaN where blank, or if the column is absent."""
        if name not in columns:
            return np.full(len(type_indices), np.nan)
        values = tables.parse_numbers(columns[name])
        is_in_range = (minimum <= values) & (values <= maximum)
        is_allowed_blank = np.isnan(values) & np.logical_not(is_required)
        columns[name].validate_rows(
            is_in_range | is_allowed_blank, f"must be a number from {minimum:g} to {maximum:,.0f}"
        )
        return values

    jobs = pd.DataFrame(
        {
            "type": type_indices,
            "is_running": is_running,
            "age_s": parse_column("age_s", 0, YEAR_S, is_required=True),
            "run_s": np.nan_to_num(parse_column("run_s", 0, YEAR_S, is_required=is_running)),
            "count": np.nan_to_num(parse_column("count", 0, MAX_JOBS_PER_ROW), nan=1),
            "work": parse_column("work", MIN_WORK, MAX_WORK),
            "done_share": parse_column("done_share", 0, 1),
            "nodes": parse_column("nodes", MIN_NODES, site.require_cluster().servers),
            "limit_s": parse_column("limit_s", 1, 10 * YEAR_S),
        }
    )
    columns["age_s"].validate_rows(
        (jobs["age_s"] >= jobs["run_s"]).to_numpy(),
        "is less than run_s; age_s is the time since submission",
    )
    if "count" in columns:
        columns["count"].validate_rows(jobs["count"].to_numpy() % 1 == 0, "must be a whole number")
    return build_state(build_workload(site), jobs)


def _parse_type_indices(column: Column, site: Site) -> IndexArray:
    """Look up each job type's name: exactly, or else ignoring case if that is unambiguous."""
    index_by_name = {name: index for index, name in enumerate(site.type_names)}
    folded_names = [name.casefold() for name in index_by_name]
    index_by_folded_name = {
        name: index for index, name in enumerate(folded_names) if folded_names.count(name) == 1
    }
    type_indices = column.text.map(index_by_name)
    type_indices = type_indices.fillna(column.text.str.casefold().map(index_by_folded_name))
    is_unknown = type_indices.isna()
    if is_unknown.any():
        hint = format_spelling_hint(column.text[is_unknown].iloc[0], index_by_name)
        column.raise_for_rows(is_unknown, f"is not one of the site's job types; {hint}")
    return np.asarray(type_indices, dtype=np.intp)


def _parse_is_running(columns: dict[str, Column]) -> BoolArray:
    state_column = columns["state"]
    state_names = state_column.text.str.lower()
    state_column.validate_rows(
        state_names.isin(WAITING_STATE_NAMES + RUNNING_STATE_NAMES), "must be waiting or running"
    )
    is_running = state_names.isin(RUNNING_STATE_NAMES).to_numpy()
    if "run_s" not in columns:
        state_column.validate_rows(
            ~is_running, "needs a column run_s, the seconds since the job started"
        )
    return is_running
