from support.factories import make_job_type, make_site

from flexhall.bidding.surrogate.training_domain import (
    diagnose_unsupported_site,
    find_out_of_range_parameter,
    merge_parameter_ranges,
)


def test_merge_parameter_ranges_rounds_outward():
    merged = merge_parameter_ranges([{"servers": (129, 140)}, {"servers": (500, 1201)}])

    assert merged == {"servers": (120, 1300)}


def test_find_out_of_range_parameter_accepts_range_endpoints():
    assert find_out_of_range_parameter({"servers": (16, 100)}, {"servers": (16, 100)}) is None


def test_find_out_of_range_parameter_reports_value_and_range():
    reason = find_out_of_range_parameter({"servers": (12, 50)}, {"servers": (16, 100)})

    assert reason.code == "outside_training_range"
    assert reason.details == {"parameter": "servers", "value": 12, "lower": 16, "upper": 100}


def test_diagnose_unsupported_site_reports_job_type_key():
    reason = diagnose_unsupported_site(make_site(make_job_type(grace_s=60)))

    assert reason.code == "unsupported_site_key"
    assert reason.details == {"key": "grace_s"}
