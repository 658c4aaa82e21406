import pandas as pd
import pytest

from flexhall.bidding.paper_objective import compute_cost_usd


def test_compute_cost_usd_matches_authors_logs(real_data_directory):
    log = pd.read_csv(real_data_directory / "aqa_logs/W4_500_servers.csv")

    cost_usd = compute_cost_usd(
        power_kw=log["P"].to_numpy() / 1e3,
        reserve_kw=log["R"].to_numpy() / 1e3,
        error_kw=0,
        late_share=log.filter(regex=r"^prob\d").to_numpy(),
    )

    assert cost_usd == pytest.approx(log["costPower"] + log["costQoS"], rel=0.01)
