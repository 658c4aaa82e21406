import pytest
from support.factories import make_job_type, make_site

from flexhall.bidding.simulation.policies.type_table import build_type_table
from flexhall.bidding.workload.job_types import build_workload


def test_build_type_table_matches_hand_calculation():
    # The speed rises by 0.008 jobs/s over 200 W: a job takes 250 s at 250 W and 200 s at 275 W.
    sensitive_type = make_job_type(
        name="sensitive", max_runtime_s=500, qos_threshold=2, time_limit_s=250
    )
    insensitive_type = make_job_type(
        name="insensitive", min_power_w=120, max_power_w=160, max_runtime_s=125, qos_threshold=1
    )
    workload = build_workload(make_site(sensitive_type, insensitive_type))

    types = build_type_table(workload, period_s=2)

    assert types["safe_power_w"] == pytest.approx([250, 120])
    assert types["timely_power_w"] == pytest.approx([275, 120])
    assert types["slack_s"] == pytest.approx([300 - 200, 200 - 125])
    assert types["hunger"] == pytest.approx([200 / 120 - 1, 40 / 120 - 1])
    assert list(types["by_gain"]) == [1, 0]  # 20% of full speed for 40 W, against 80% for 200 W
    assert list(types["by_qos"]) == [1, 0]
