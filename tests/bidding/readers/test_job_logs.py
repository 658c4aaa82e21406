"""`read_jobs` on sacct's output, plain tables and the Standard Workload Format."""

import csv

import numpy as np
import pandas as pd
import pytest
from support.job_logs import format_sacct, generate_jobs

from flexhall import InputError, read_jobs

JOBS = generate_jobs(days=1)
SACCT_TABLE = format_sacct(JOBS)
PLAIN_TABLE = JOBS.assign(energy_j=SACCT_TABLE["ConsumedEnergyRaw"])
COMPARED_COLUMNS = ["wait_s", "run_s", "nodes", "limit_s", "partition", "power_w"]
NEVER_RAN_LINES = (
    "90|a|short|2025-03-13T01:00:00|None|00:00:00|UNLIMITED|1|1|None assigned|0\n"
    "91_[1-9]|b|short|2025-03-13T01:00:00|Unknown|00:00:00|Partition_Limit|1|1|None assigned|\n"
)


def format_parsable(table, **options):
    return table.to_csv(sep="|", index=False, quoting=csv.QUOTE_NONE, quotechar="\0", **options)


def add_job_steps(table):
    steps = pd.concat([table.assign(JobID=table["JobID"] + suffix) for suffix in (".batch", ".0")])
    return pd.concat([table, steps.assign(Partition="", Timelimit="")]).sort_index(kind="stable")


LOG_VARIANTS = {
    "parsable2": format_parsable(SACCT_TABLE),
    "parsable_with_crlf": format_parsable(SACCT_TABLE, lineterminator="|\r\n"),
    "job_steps": format_parsable(add_job_steps(SACCT_TABLE)),
    "job_steps_without_ids": format_parsable(add_job_steps(SACCT_TABLE).drop(columns="JobID")),
    "pipes_and_quotes_in_names": format_parsable(
        SACCT_TABLE.assign(JobName='a "b ~ 3 ~ c')
    ).replace("~", "|"),
    "jobs_that_never_ran": format_parsable(SACCT_TABLE) + NEVER_RAN_LINES,
    "overlapping_exports": format_parsable(SACCT_TABLE[:30]) + format_parsable(SACCT_TABLE[20:]),
    "energy_with_suffix": format_parsable(
        SACCT_TABLE.drop(columns="ConsumedEnergyRaw").assign(
            ConsumedEnergy=[f"{energy_j / 1e3}K" for energy_j in PLAIN_TABLE["energy_j"]]
        )
    ),
    "limit_in_minutes": format_parsable(
        SACCT_TABLE.drop(columns="Timelimit").assign(TimelimitRaw=JOBS["limit_s"] // 60)
    ),
    "saved_by_excel": "Jobs of March\n\n" + SACCT_TABLE.to_csv(sep=";", index=False) + "Total;;\n",
    "ids_with_dots": format_parsable(SACCT_TABLE.assign(JobID=SACCT_TABLE["JobID"] + ".pbs01")),
    "overlapping_csv": pd.concat([SACCT_TABLE[:30], SACCT_TABLE[20:]]).to_csv(index=False),
    "plain_table": PLAIN_TABLE.to_csv(index=False),
    "job_array_with_one_id": PLAIN_TABLE.assign(job_id=7.0)[::-1].to_csv(index=False),
}


@pytest.fixture
def read_log(write_file):
    def write_and_read(text, **options):
        return read_jobs(write_file(text), **options)

    return write_and_read


@pytest.mark.parametrize("variant", LOG_VARIANTS)
def test_read_jobs_log_variant(read_log, variant):
    job_log = read_log(LOG_VARIANTS[variant])
    table = job_log.table.reset_index()[COMPARED_COLUMNS]
    pd.testing.assert_frame_equal(table, JOBS[COMPARED_COLUMNS], check_dtype=False)
    assert (job_log["submit_s"] - job_log.start_s).tolist() == JOBS["submit_s"].tolist()


def test_read_jobs_skips_only_job_with_line_break_in_name(read_log):
    job_log = read_log(format_parsable(SACCT_TABLE).replace("\n7|job|", "\n7|two\nlines|"))
    assert job_log["run_s"].tolist() == JOBS["run_s"].drop(6).tolist()
    assert job_log.skipped == {"lines broken by a pipe or a line break in a name": 2}


def test_read_jobs_without_header_uses_columns_argument(read_log):
    job_log = read_log(format_parsable(SACCT_TABLE, header=False), columns=list(SACCT_TABLE))
    assert job_log["run_s"].tolist() == JOBS["run_s"].tolist()


def test_read_jobs_converts_duration_units(read_log):
    job_log = read_log(
        "Submit,Run time (h),Wait (min),Nodes\n"
        "2025-03-13 10:00,1.5,2,4\n"
        "2025-03-13 11:00,0.25,0,1\n"
    )
    assert job_log["run_s"].tolist() == [5400, 900]
    assert job_log["wait_s"].tolist() == [120, 0]


@pytest.mark.parametrize(
    ("text", "error_pattern"),
    [
        pytest.param(
            format_parsable(SACCT_TABLE, header=False), "--columns.*\n  sacct", id="no_header"
        ),
        pytest.param(
            format_parsable(SACCT_TABLE.drop(columns="Elapsed")),
            "no run times.*\n  sacct",
            id="no_run_times",
        ),
        pytest.param(
            format_parsable(SACCT_TABLE[:0]) + NEVER_RAN_LINES, "no job that ran", id="no_jobs"
        ),
        pytest.param(
            format_parsable(SACCT_TABLE.assign(Elapsed="long")),
            "row 2, run: 'long' is not a duration",
            id="text_duration",
        ),
        pytest.param(
            format_parsable(SACCT_TABLE.drop(columns="NNodes")), "--cores-per-node", id="cores_only"
        ),
        pytest.param(
            format_parsable(SACCT_TABLE.assign(Timelimit="1:00")),
            "far past their time limit",
            id="limits_in_wrong_unit",
        ),
        pytest.param(
            PLAIN_TABLE.assign(run_s=JOBS["run_s"] / 86_400).to_csv(),
            "under a second",
            id="run_times_in_days",
        ),
        pytest.param("", "is not a job log", id="empty"),
        pytest.param(",2020-07-18\n00:00:00,1\n", "not a job log.*submit times", id="signal"),
    ],
)
def test_read_jobs_rejects_invalid_log(read_log, text, error_pattern):
    with pytest.raises(InputError, match=error_pattern):
        read_log(text)


@pytest.mark.parametrize(("cores_per_node", "expected_nodes"), [(None, 0.25), (64, 0.125)])
def test_read_jobs_counts_shared_nodes_as_fractions(read_log, cores_per_node, expected_nodes):
    # Four jobs of 8 cores run on one host at a time, which implies 32 cores.
    jobs = JOBS[:8].assign(submit_s=[0] * 4 + [9000] * 4, wait_s=0, nodes=1, partition="a")
    text = format_parsable(format_sacct(jobs).assign(NCPUS=8, Elapsed="10:00"))
    job_log = read_log(text, cores_per_node=cores_per_node)
    assert job_log["nodes"].tolist() == [expected_nodes] * 8
    assert np.isnan(job_log["power_w"]).all()
    assert [note.code for note in job_log.notes] == ["shared_node_jobs"]


def test_read_jobs_standard_workload_format(read_log):
    last_fields = "-1 1 1 1 -1 2 -1 -1 -1"
    job_log = read_log(
        "; MaxJobs: 99\n; MaxNodes: 8\n; MaxProcs: 16\n"
        f"1 0 5 100 4 -1 -1 4 600 {last_fields} 7 more\n"
        f"2 9 -1 -1 4 -1 -1 4 600 {last_fields}\n"
        f"3 9 0 0 4 -1 -1 4 600 {last_fields}\n"
        f"\t4  20 -1 50 -1 -1 -1 1 -1 {last_fields}\n"
    )
    assert job_log.header_node_count == 8
    assert job_log.skipped == {"jobs that never ran": 2}
    np.testing.assert_array_equal(
        job_log.table[["submit_s", "wait_s", "run_s", "nodes", "limit_s"]],
        [[0, 5, 100, 2, 600], [20, np.nan, 50, 0.5, np.nan]],
    )
    assert set(job_log["partition"]) == {"queue_2"}
