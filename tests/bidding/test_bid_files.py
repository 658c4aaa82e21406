"""Bid files that users write themselves."""

import pytest
from support.factories import make_job_type, make_site

import flexhall
from flexhall import Bid, InputError


def test_load_bid_requires_only_power_and_reserve(write_file):
    path = write_file('{"power_kw": 150, "reserve_kw": 20}')
    assert flexhall.load_bid(path) == Bid(power_kw=150, reserve_kw=20)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        pytest.param(
            '{"power_kw": 150, "reserv_kw": 20}', "did you mean 'reserve_kw'", id="misspelled_key"
        ),
        pytest.param('{"power_kw": 150}', "reserve_kw", id="missing_key"),
        pytest.param(
            '{"power_kw": 150, "reserve_kw": 200}',
            "between 0 and power_kw",
            id="reserve_above_power",
        ),
        pytest.param('{"power_kw": NaN, "reserve_kw": 0}', "power_kw .* got nan", id="nan_power"),
        pytest.param(
            '{"power_kw": 150, "reserve_kw": 0, "weights": {"a": -1}}',
            "weights .* non-negative",
            id="negative_weight",
        ),
        pytest.param('{"format_version": 2}', "upgrade flexhall", id="newer_format_version"),
        pytest.param("power_kw = 150", "not valid JSON", id="invalid_json"),
    ],
)
def test_load_bid_explains_invalid_file(write_file, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        flexhall.load_bid(write_file(text))


def test_simulate_rejects_weight_for_unknown_job_type():
    site = make_site(make_job_type(name="train"), make_job_type(name="infer"))
    bid = Bid(power_kw=20, reserve_kw=0, weights={"trian": 1, "infer": 1})
    with pytest.raises(InputError, match="weight for 'trian'"):
        flexhall.simulate(site, bid, hours=2)
