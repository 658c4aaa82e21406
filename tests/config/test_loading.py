import pytest

import flexhall
from flexhall import InputError
from flexhall.config import EXAMPLES

VALID_SITE_TEXT = EXAMPLES["W6"].read_text()


@pytest.mark.parametrize(
    ("original", "replacement", "expected_message"),
    [
        pytest.param(
            "servers =",
            "sevrers =",
            "cluster.sevrers is not a known key; did you mean 'servers'",
            id="misspelled_key",
        ),
        pytest.param("[cluster]", "[clusters]", "did you mean 'cluster'", id="misspelled_table"),
        pytest.param(
            "nodes = 2",
            "nodes = 2\ntimezone = 'UTC'",
            "timezone belongs above the first table",
            id="misplaced_top_level_key",
        ),
        pytest.param(
            "nodes = 2",
            "nodes = 2\nscale = 1",
            r"scale belongs under \[signal\]",
            id="misplaced_table_key",
        ),
        pytest.param(
            "utilization = 0.8",
            "utilization = 80",
            "utilization = 80 .* such as 0.8",
            id="out_of_range",
        ),
        pytest.param("utilization = 0.8", "utilization = nan", "utilization = nan", id="nan"),
        pytest.param("utilization = 0.8", "utilization = true", "utilization = True", id="boolean"),
        pytest.param(
            "utilization = 0.8", "utilization = 0,8", "not valid TOML.*line 7", id="invalid_toml"
        ),
        pytest.param(
            "qos_threshold = 5",
            "",
            "job type 'lu.D.28': qos_threshold is missing",
            id="missing_key",
        ),
        pytest.param(
            "nodes = 2",
            "nodes = 501",
            "'bt.C.36': nodes = 501 exceeds cluster.servers = 500",
            id="job_larger_than_cluster",
        ),
        pytest.param(
            "min_power_w = 270",
            "min_power_w = 900",
            "min_power_w = 900 exceeds max_power_w = 429; swap",
            id="reversed_power_range",
        ),
        pytest.param(
            "min_power_w = 270",
            "min_power_w = 0.27",
            "must exceed cluster.idle_power_w",
            id="power_below_idle",
        ),
        pytest.param(
            "max_runtime_s = 46",
            "max_runtime_s = 20",
            "min_runtime_s = 38 exceeds max_runtime_s",
            id="reversed_runtime_range",
        ),
        pytest.param(
            "nodes = 2",
            "nodes = 2\ntime_limit_s = 30",
            "would kill every job",
            id="time_limit_below_runtime",
        ),
        pytest.param(
            "nodes = 2",
            "nodes = 2\nload_share = 1",
            "leaves nothing",
            id="load_share_without_remainder",
        ),
        pytest.param(
            "standby_power_w = 407",
            "standby_power_w = 100",
            "must exceed idle_power_w",
            id="standby_below_idle",
        ),
        pytest.param("bt.C.36", "lu.D.28", "used twice", id="duplicate_type_name"),
        pytest.param(
            'name = "W6"',
            'timezone = "Eastern"',
            "timezone = 'Eastern' must be an IANA time zone",
            id="unknown_timezone",
        ),
        pytest.param(
            'name = "W6"',
            "format_version = 2\nnovelty = 1",
            "upgrade flexhall",
            id="newer_format_version",
        ),
    ],
)
def test_load_site_explains_invalid_file(write_file, original, replacement, expected_message):
    path = write_file(VALID_SITE_TEXT.replace(original, replacement))
    with pytest.raises(InputError, match=expected_message):
        flexhall.load_site(path)


@pytest.mark.parametrize(
    ("tariff", "expected_message"),
    [
        pytest.param(-1, "retail_usd_per_mwh = -1 should be greater than 0", id="scalar"),
        pytest.param(
            [5, -1] + [5] * 22,
            "retail_usd_per_mwh entry 2 = -1 should be greater than 0",
            id="list",
        ),
    ],
)
def test_load_site_reports_one_error_for_key_with_two_types(write_file, tariff, expected_message):
    path = write_file(f"{VALID_SITE_TEXT}\n[market]\nretail_usd_per_mwh = {tariff}")
    with pytest.raises(InputError, match=expected_message) as error_info:
        flexhall.load_site(path)
    assert len(str(error_info.value).splitlines()) == 1


def test_load_site_resolves_default_paths_beside_file(write_file, tmp_path):
    site = flexhall.load_site(write_file(EXAMPLES["plant"].read_text(), name="hall.toml"))
    assert site.cooling.database == str(tmp_path / "hall.db")
    assert site.serve.bids == str(tmp_path / "hall.bids")
    assert site.follow.journal == str(tmp_path / "hall.follow.db")
