from pathlib import Path

import pandas as pd
import pyarrow.parquet
from support.job_logs import format_sacct, generate_jobs

from flexhall import read_jobs
from flexhall.bidding.workload.jobs_file import serialize_jobs

VERSION_1_PATH = Path(__file__).parents[2] / "saved/jobs-1.parquet"
JOBS = generate_jobs(days=1)


def test_serialize_jobs_matches_version_1_schema():
    schema = serialize_jobs(read_jobs(format_sacct(JOBS))).schema
    assert schema.names == ["submit_s", "wait_s", "run_s", "nodes", "limit_s", "partition"]
    assert schema.equals(pyarrow.parquet.read_schema(VERSION_1_PATH))
    assert schema.metadata == {b"flexhall_jobs_format_version": b"1"}


def test_read_jobs_opens_version_1():
    columns = ["wait_s", "run_s", "nodes", "limit_s", "partition"]
    table = read_jobs(VERSION_1_PATH).table
    pd.testing.assert_frame_equal(table[columns], JOBS[columns], check_dtype=False)
