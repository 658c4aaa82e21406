"""Reading a cluster state from a plain table."""

import pytest
from support.factories import make_job_type, make_site

import flexhall
from flexhall import InputError
from flexhall.bidding.readers.state import resolve_state

SITE = make_site(
    make_job_type(name="train", nodes=2), make_job_type(name="Infer", time_limit_s=120)
)
STATE_CSV = """job_type,state,age_s,run_s,count
train,running,90,25,3
Infer,waiting,10,,2
Infer,waiting,30,,
"""


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(STATE_CSV, id="plain"),
        pytest.param(
            STATE_CSV.replace(",", ";").replace("job_type;state;age_s", "Job Type;STATE;Age (s)"),
            id="semicolons_and_respelled_header",
        ),
        pytest.param(
            "Queue at noon\n\n"
            + STATE_CSV.replace("count\n", "count\n,,s,s,jobs\n")
            + "Total,,130,25,6\n",
            id="title_units_and_total",
        ),
        pytest.param(
            STATE_CSV.replace("running", "R")
            .replace("waiting", "PENDING")
            .replace("Infer", "infer"),
            id="slurm_states_and_lowercase_type",
        ),
        pytest.param(STATE_CSV.replace("\n", ",user\n"), id="unused_column"),
    ],
)
def test_read_state_accepts_table_variant(write_file, text):
    state = flexhall.read_state(write_file(text), SITE)
    running_jobs = state.running[
        ["type", "count", "arrival_s", "start_s", "remaining_work"]
    ].tolist()
    assert running_jobs == [(0, 3, -90, -25, 0.75)]
    assert state.waiting[["type", "count", "arrival_s"]].tolist() == [(1, 1, -30), (1, 2, -10)]


@pytest.mark.parametrize(
    ("original", "replacement", "expected_message"),
    [
        pytest.param("age_s", "age", "no column age_s", id="missing_column"),
        pytest.param(
            "train",
            "trian",
            "row 2, job_type: 'trian' .* did you mean 'train'",
            id="misspelled_job_type",
        ),
        pytest.param("running", "done", "row 2, state: 'done'", id="unknown_state"),
        pytest.param("90,25", "20,25", "row 2, age_s: '20' .*run_s", id="age_below_run_time"),
        pytest.param("90,25,3", ",,", "row 2, age_s", id="blank_age"),
        pytest.param("90,25", "90,", "row 2, run_s", id="blank_run_time"),
        pytest.param("25,3", "25,1.5", "row 2, count: '1.5'", id="fractional_count"),
        pytest.param("25,3", "25,26", "52 nodes", id="more_nodes_than_cluster"),
        pytest.param(",10,", ",-10,", "row 3, age_s: '-10'", id="negative_age"),
    ],
)
def test_resolve_state_explains_invalid_table(write_file, original, replacement, expected_message):
    path = write_file(STATE_CSV.replace(original, replacement))
    with pytest.raises(InputError, match=expected_message):
        resolve_state(SITE, path)
