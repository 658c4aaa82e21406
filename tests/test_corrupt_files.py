"""Fuzz tests: each reader either parses a corrupted file or raises `InputError`."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import job_logs
from support.factories import corrupt_text, make_job_type, make_site

import flexhall
from flexhall.config import format_site_file


class FileFormat(NamedTuple):
    valid_text: str
    read_file: Callable


SITE = make_site(make_job_type(name="gpu", nodes=8), make_job_type(name="short"), cores_per_node=32)

PRICES_CSV = "time,zone,lmp,reserve\n" + "".join(
    f"2024-05-13 0{hour}:00,A,3{hour}.5,{hour}\n" for hour in range(6)
)
SACCT_OUTPUT = job_logs.format_sacct(job_logs.generate_jobs(1)[:8]).to_csv(sep="|", index=False)
SWF_LOG = "; MaxNodes: 8\n" + "".join(
    f"{job_id} {60 * job_id} 5 100 2 -1 -1 2 600 -1 1 1 1 1 1 1 -1 -1\n" for job_id in range(1, 7)
)
STATE_CSV = "job_type,state,age_s,run_s,count\ngpu,running,90,40,2\nshort,waiting,60,,3\n"
SITE_TOML = "\n".join(
    line for line in format_site_file(SITE).splitlines() if line and not line.startswith("#")
)
BID_JSON = json.dumps({"power_kw": 10.5, "reserve_kw": 2, "end": "2025-03-04T13:30Z"})

FILE_FORMATS = {
    "prices": FileFormat(PRICES_CSV, flexhall.read_prices),
    "sacct": FileFormat(SACCT_OUTPUT, flexhall.read_jobs),
    "swf": FileFormat(SWF_LOG, flexhall.read_jobs),
    "squeue": FileFormat(job_logs.SQUEUE_OUTPUT, partial(flexhall.read_state, site=SITE)),
    "state": FileFormat(STATE_CSV, partial(flexhall.read_state, site=SITE)),
    "site": FileFormat(SITE_TOML, flexhall.load_site),
    "bid": FileFormat(BID_JSON, flexhall.load_bid),
}


@pytest.mark.parametrize("format_name", FILE_FORMATS)
def test_reader_accepts_uncorrupted_file(write_file, format_name):
    file_format = FILE_FORMATS[format_name]
    assert file_format.read_file(write_file(file_format.valid_text)) is not None


@pytest.mark.parametrize("format_name", FILE_FORMATS)
@settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 20)))
@given(data=st.data())
def test_reader_raises_only_input_error_for_corrupted_file(tmp_path_factory, format_name, data):
    file_format = FILE_FORMATS[format_name]
    path = tmp_path_factory.getbasetemp() / format_name
    path.write_text(corrupt_text(file_format.valid_text, data), encoding="utf-8")
    with suppress(flexhall.InputError):
        assert file_format.read_file(path) is not None
