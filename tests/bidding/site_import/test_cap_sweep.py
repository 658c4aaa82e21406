"""`flexhall import` with a sweep of GPU power caps."""

import numpy as np
import pytest
from support.job_logs import generate_jobs

from flexhall import load_site

SWEEP_CSV = """\
Workload,GPU power cap,throughput
tolerant,100,2
tolerant,200,8
tolerant,400,10
sensitive,100,2
sensitive,200,6
sensitive,400,10
"""


@pytest.fixture
def sweep_path(tmp_path):
    path = tmp_path / "sweep.csv"
    path.write_text(SWEEP_CSV)
    return path


@pytest.mark.parametrize(
    ("options", "expected_relative_speed"),
    [("", 0.6), ("--curve tolerant", 0.8)],
    ids=["most_sensitive_by_default", "named_curve"],
)
def test_import_scales_sweep_to_node_curve(
    run_cli, tmp_path, sweep_path, options, expected_relative_speed
):
    generate_jobs().to_csv(tmp_path / "log.csv", index=False)
    run_cli(f"import {sweep_path.name} log.csv --idle-power-w 200 --gpus-per-node 4 {options}")
    speed_curve = load_site("site.toml").job_types[0].speed_curve
    expected = [[600, 0.2], [1000, expected_relative_speed], [1800, 1]]
    np.testing.assert_allclose(speed_curve, expected, rtol=1e-3)


def test_import_rejects_sweep_without_job_log(run_cli, sweep_path):
    assert "a sweep has speed curves but no jobs" in run_cli(f"import {sweep_path.name}", 2)
