import re

import pytest

import flexhall
from flexhall.bidding.workload.job_types import build_workload
from flexhall.config import EXAMPLES, format_site_file


@pytest.mark.parametrize("example_name", EXAMPLES)
def test_format_site_file_round_trips_example(write_file, example_name):
    example = flexhall.load_site(example_name)
    reloaded = flexhall.load_site(write_file(format_site_file(example), encoding="utf-8-sig"))
    path_keys = {"cooling": {"database"}, "serve": True, "follow": True}
    assert reloaded.model_dump(exclude=path_keys) == example.model_dump(exclude=path_keys)


def test_format_site_file_is_valid_with_all_keys_uncommented(write_file):
    text = format_site_file(flexhall.load_site("W6"))
    # it_load stays commented out, because it requires a [cooling] table.
    uncommented_text = re.sub(r"(?m)^# (?!it_load)(\w+ = )", r"\1", text)
    site = flexhall.load_site(write_file(uncommented_text))
    assert site.job_types[0].time_limit_s == 3600
    assert list(build_workload(site).load_share) == [0.25, 0.75]
    assert site.market.notes == []
