import pytest
from support import synthetic_plant

from flexhall import Advice
from flexhall.reports.operator_page import ServiceStatus, render_operator_page


def make_advice(kind):
    return Advice(kind, why="", setpoints={}, changes={}, context={})


@pytest.mark.parametrize(
    ("advice", "expects_fallback_text"),
    [
        pytest.param(make_advice("fallback"), True, id="fallback"),
        pytest.param(make_advice("recover"), False, id="recover"),
        pytest.param(None, False, id="no_advice"),
    ],
)
def test_stale_warning_mentions_fallback_only_if_advised(advice, expects_fallback_text, tmp_path):
    status = ServiceStatus(
        stale_points=["rack_2"],
        problems=[],
        unknown_points=[],
        advice=advice,
        advice_time_s=0,
        savings=None,
        current_bid=None,
        latest_bid=None,
        readings_svg="",
    )
    page = render_operator_page(synthetic_plant.make_site(tmp_path / "site.db"), status)
    assert "<b>Stale:</b> rack_2." in page
    assert ("The advice is the fallback" in page) == expects_fallback_text
