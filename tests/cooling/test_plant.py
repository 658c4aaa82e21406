import pytest

from flexhall.cooling.plant import compute_chiller_performance


@pytest.mark.parametrize(
    ("leaving_c", "entering_c", "expected_cop"), [(7.22, 26.67, 7.49), (10, 20, 9.62)]
)
def test_chiller_matches_published_cop_at_70_percent_load(leaving_c, entering_c, expected_cop):
    load_kw = 0.7 * 1142.9
    power_kw = compute_chiller_performance(load_kw, leaving_c, entering_c).power_kw
    assert load_kw / power_kw == pytest.approx(expected_cop, abs=0.01)
