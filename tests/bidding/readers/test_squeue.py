"""`read_state` on squeue's output."""

import os

import numpy as np
import pytest
from support.factories import make_job_type, make_site
from support.job_logs import SQUEUE_OUTPUT, format_sacct, generate_jobs

from flexhall import InputError, import_site, read_state

SITE_WITH_RULES = make_site(
    make_job_type(name="wide", nodes=8, partitions=["accelerated"]),
    make_job_type(name="brief", up_to_limit_s=3600),
    make_job_type(name="other"),
)
DEFAULT_OUTPUT = """\
             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)
       12_[1-9%4]     short  my  job      ann PD       0:00      1 (Resources)
                13     short   solver      bob PD       0:00      1 (ReqNodeNotAvail, Reserved)
                10 accelerat    train      ann  R 1-02:00:00      8 n[01-08]
                11     short      R 2      bob  R       5:03      1 n09
                 9     short     done      bob CG       9:00      1 n10
"""
LONG_OUTPUT = """\
Tue Apr  1 10:00:00 2025
     JOBID PARTITION    NAME USER   STATE       TIME  TIME_LIMI NODES NODELIST(REASON)
12_[1-9%4]     short my  job  ann PENDING       0:00 2-00:00:00     1 (Resources)
        13     short  solver  bob PENDING       0:00 2-00:00:00     1 (ReqNodeNotAvail, Reserved)
        10 accelerat   train  ann RUNNING 1-02:00:00 2-00:00:00     8 n[01-08]
        11     short     R 2  bob RUNNING       5:03 2-00:00:00     1 n09
         9     short    done  bob      CG       9:00 2-00:00:00     1 n10
"""
HELD_JOBS_OUTPUT = """\
JOBID|ST|TIME|NODES|REASON|COMMENT
1|PD|0:00|1|JobHeldUser|flexhall
2|PD|0:00|1|JobHeldUser|a|b
second line of the comment
3|PD|0:00|1|JobHeldAdmin|flexhall
"""


@pytest.fixture
def read_queue(write_file):
    def write_and_read(text, site):
        return read_state(write_file(text), site)

    return write_and_read


@pytest.fixture(scope="module")
def shared_node_site(tmp_path_factory):
    """A site whose single-node jobs use 2 of a node's 32 cores."""
    jobs = generate_jobs()
    log = format_sacct(jobs).assign(Partition="a", NCPUS=np.where(jobs["nodes"] > 1, 256, 2))
    return import_site(log, out=tmp_path_factory.mktemp("site") / "site.toml").site


@pytest.mark.parametrize(
    ("text", "expected_type_name"),
    [(DEFAULT_OUTPUT, "brief"), (LONG_OUTPUT, "other")],
    ids=["default", "long"],
)
def test_read_state_space_delimited_output(read_queue, text, expected_type_name):
    state = read_queue(text, SITE_WITH_RULES)
    type_index = SITE_WITH_RULES.type_names.index(expected_type_name)
    assert state.running[["type", "start_s"]].tolist() == [(0, -93_600), (type_index, -303)]
    assert state.waiting[["type", "count"]].tolist() == [(type_index, 4)]
    assert state.notes[1].code == "omitted_squeue_rows"
    assert state.notes[1].details == {"row_count": 2}


def test_read_state_without_rules_classifies_by_partition_and_node_count(read_queue):
    site = make_site(make_job_type(name="short"), make_job_type(name="wide", nodes=8))
    state = read_queue(SQUEUE_OUTPUT, site)
    assert sorted(state.running[["type", "arrival_s"]].tolist()) == [
        (1, -3600),
        (1, -1800),
        (1, -1200),
    ]
    assert state.waiting[["type", "arrival_s", "count"]].tolist() == [(0, -60, 3)]


def test_read_state_rejects_unclassified_job(read_queue):
    site = make_site(make_job_type(name="short"), make_job_type(name="other"))
    with pytest.raises(InputError, match=r"job 1 .* matches no job type"):
        read_queue(SQUEUE_OUTPUT, site)


@pytest.mark.parametrize("text", [DEFAULT_OUTPUT, SQUEUE_OUTPUT], ids=["spaces", "pipes"])
def test_read_state_header_only_is_empty_cluster(read_queue, text):
    state = read_queue(text.splitlines()[0], SITE_WITH_RULES)
    assert state.notes[0].details == {"running_count": 0, "waiting_count": 0}


@pytest.mark.parametrize(
    "text",
    [DEFAULT_OUTPUT, "job_type,state,age_s,count\nother,waiting,5,4\n"],
    ids=["squeue", "table"],
)
def test_read_state_from_pipe(text):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, text.encode())
    os.close(write_descriptor)
    with os.fdopen(read_descriptor):
        state = read_state(f"/dev/fd/{read_descriptor}", SITE_WITH_RULES)
    assert state.waiting["count"].tolist() == [4]


@pytest.mark.parametrize(
    "text",
    [
        "JOBID|PARTITION|ST|TIME|NODES|NODELIST|CPUS\n1|a|R|0:10|1|n1|2\n2|a|R|0:10|1|n2|2",
        "JOBID|PARTITION|ST|TIME|NODES|NODELIST\n1|a|R|0:10|1|n1\n2|a|R|0:10|1|n2",
    ],
    ids=["from_cores", "from_job_log"],
)
def test_read_state_counts_shared_nodes_as_fractions(read_queue, shared_node_site, text):
    assert read_queue(text, shared_node_site).running["count"].tolist() == [2 / 32] * 2


def test_read_state_rejects_job_larger_than_cluster(read_queue, shared_node_site):
    text = "JOBID|PARTITION|ST|TIME|NODES|NODELIST|CPUS\n3|a|PD|0:00|200||6400"
    with pytest.raises(InputError, match="job 3 needs 200 nodes"):
        read_queue(text, shared_node_site)


def test_read_state_counts_only_jobs_held_for_the_follower(read_queue):
    assert read_queue(HELD_JOBS_OUTPUT, make_site()).waiting["count"].tolist() == [1]
