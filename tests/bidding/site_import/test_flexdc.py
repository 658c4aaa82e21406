"""`flexhall import` with FlexDC's files."""

import json

import pytest

EXPERIMENT_INI = """\
[system]
;comment
utilization = 0.8
idle_watts = 120.0
server_count = 100
[iso]
iso_signal_granularity = 4
"""
WORKLOAD_INI = """\
[DEFAULT]
job_size = 2
[flat]
min_job_power_watts = 239
max_job_power_watts = 238
min_time_seconds = 30
max_time_seconds = 31
qos_constraint = 3.5
"""


@pytest.fixture(autouse=True)
def flexdc_files(tmp_path):
    (tmp_path / "experiment.ini").write_text(EXPERIMENT_INI)
    (tmp_path / "workload.ini").write_text(WORKLOAD_INI)


def test_import_converts_flexdc_files_and_prefers_options(run_cli):
    site = json.loads(run_cli("import workload.ini experiment.ini --servers 50 --json"))["site"]
    assert site["signal"]["sign"] == "load"
    assert site["signal"]["period_s"] == 4
    assert site["cluster"]["servers"] == 50
    assert site["job_types"][0]["nodes"] == 2


def test_import_requires_workload_file(run_cli):
    assert "pass FlexDC's workload file too" in run_cli("import experiment.ini", 2)


def test_import_without_experiment_names_missing_options(run_cli):
    assert "--servers, --idle-power-w, --utilization" in run_cli("import workload.ini", 2)
