"""Parse the text columns of a job log into numbers."""

from dataclasses import replace

import numpy as np
import pandas as pd

from flexhall.bidding.readers import slurm_fields
from flexhall.bidding.readers.job_headers import ROLES
from flexhall.tables import Column
from flexhall.utils.arrays import FloatArray

MIN_METERED_RUN_S = 60  # energy is sampled, so a shorter job's is unreliable
MISSING_ENERGY_VALUES = (2**32 - 2, 2**32 - 1)  # Slurm's sentinel values


def parse_job_columns(columns: dict[str, Column]) -> pd.DataFrame:
    """Convert the result of `read_job_columns` to a table of jobs, indexed by row number.

    The table has the columns of `JobLog.table`, `cores`, and `hosts` if the log has node lists.
    """
    # A repeated header, a row of units, a total or a comment has no digit in the time column.
    time_column = columns["submit"] if "submit" in columns else columns["start"]
    is_job = time_column.text.str.contains(r"\d")
    row_numbers = time_column.text.index[is_job]
    columns = {role: replace(column, text=column.text[is_job]) for role, column in columns.items()}
    all_nan = np.full(len(row_numbers), np.nan)

    def parse_times_s(role: str) -> FloatArray:
        return slurm_fields.parse_times_s(columns[role]) if role in columns else all_nan

    def parse_count(role: str, suffix_base: int = 1024) -> FloatArray:
        return slurm_fields.parse_count(columns[role], suffix_base) if role in columns else all_nan

    start_s = parse_times_s("start")
    submit_s = parse_times_s("submit") if "submit" in columns else start_s
    wait_s = _parse_duration_s(columns, "wait")
    if "start" in columns and "submit" in columns:
        wait_s = start_s - submit_s
    run_s = _parse_duration_s(columns, "run")
    if run_s is None:
        run_s = parse_times_s("end") - start_s
    limit_s = _parse_duration_s(columns, "limit")
    nodes = parse_count("nodes")
    energy_j = parse_count("energy", suffix_base=1000)
    never_started = np.isnan(start_s) & ("start" in columns)

    default_text = {"id": "on row " + row_numbers.astype(str), "partition": ""}
    text = {role: columns[role].text for role in ("id", "partition", "hosts") if role in columns}
    numbers = {
        "submit_s": submit_s,
        "wait_s": all_nan if wait_s is None else wait_s.clip(min=0),
        "run_s": np.where(never_started, 0, run_s),
        "nodes": nodes,
        "cores": parse_count("cores"),
        "limit_s": all_nan if limit_s is None else limit_s,
        "power_w": _compute_node_power_w(energy_j, run_s, nodes),
    }
    return pd.DataFrame(default_text | text | numbers, row_numbers)


def _parse_duration_s(columns: dict[str, Column], quantity: str) -> FloatArray | None:
    """Parse a duration from whichever unit the log has it in, or return None if it has none."""
    for role in ROLES:
        if role.quantity == quantity and role.name in columns:
            return slurm_fields.parse_duration_s(columns[role.name], role.unit.seconds)
    return None


def _compute_node_power_w(energy_j: FloatArray, run_s: FloatArray, nodes: FloatArray) -> FloatArray:
    """Return each job's mean power per node, or NaN where its energy is missing or unreliable."""
    has_energy = (energy_j > 0) & ~np.isin(energy_j, MISSING_ENERGY_VALUES)
    is_metered = has_energy & (run_s >= MIN_METERED_RUN_S) & (nodes > 0)
    return np.divide(energy_j, run_s * nodes, out=np.full(len(run_s), np.nan), where=is_metered)
