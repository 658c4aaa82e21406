import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import job_logs
from support.backtests import (
    EASTERN,
    PJM_WITH_AGGREGATOR,
    make_backtest_site,
    make_dated_signal,
    make_hourly_prices,
    reduce_search_effort,
)
from support.diagnostics import find_diagnostic, get_codes
from support.factories import make_job_type, make_site

import flexhall
from flexhall.bidding.strategies.block_bidder import BlockBidder
from flexhall.config import format_site_file

DAY = "2024-06-03"


@pytest.fixture(scope="module", autouse=True)
def _reduce_search_effort():
    with pytest.MonkeyPatch.context() as monkeypatch:
        reduce_search_effort(monkeypatch)
        yield


def run_backtest(site, signal, **options):
    return flexhall.backtest(site, signal, compare=False, threads=1, **options)


def list_bids(result):
    return [(block.power_kw, block.reserve_kw, block.theta) for block in result.blocks]


def run_pjm_backtest(signal_sign=1, price_factor=1):
    """Backtest four hours, with the signal and the prices changed from 01:00 on."""
    signal = make_dated_signal(DAY, 4)
    signal = replace(signal, values=signal.values * np.repeat([1, signal_sign], [120, 360]))
    energy_prices = np.linspace(30, 80, 5) * np.repeat([1, price_factor], [2, 3])
    prices = make_hourly_prices("2024-06-02 23:00", energy_prices)
    site = make_backtest_site(**PJM_WITH_AGGREGATOR)
    return list_bids(run_backtest(site, signal, prices=prices))


@pytest.fixture(scope="module")
def unchanged_bids():
    return run_pjm_backtest()


@pytest.mark.parametrize(
    "change", [{"signal_sign": -1}, {"price_factor": 9}], ids=["signal", "price"]
)
def test_bids_do_not_depend_on_data_after_their_decision_time(unchanged_bids, change):
    bids = run_pjm_backtest(**change)

    # The bid for the fourth block, at 01:30, was made at 00:50.
    assert bids[:4] == unchanged_bids[:4]
    assert bids[4:] != unchanged_bids[4:]


@pytest.mark.parametrize(("day", "hour_count"), [("2024-11-03", 25), ("2024-03-10", 23)])
def test_charges_on_clock_change_day_match_trace(day, hour_count, tmp_path):
    energy_prices = 20.0 + np.arange(hour_count)
    result = run_backtest(
        make_backtest_site(demand_usd_per_kw_month=7.3, error_usd_per_mwh=100),
        make_dated_signal(day, hour_count),
        prices=make_hourly_prices(day, energy_prices, 2 * energy_prices),
        trace=tmp_path,
    )

    blocks = result.to_frame()
    starts = pd.date_range(day, periods=hour_count, freq="h", tz=EASTERN)
    assert blocks["start"].tolist() == [start.isoformat() for start in starts]
    power = pd.read_csv(tmp_path / "power.csv")
    power = power[power["time_s"] >= 3600 * result.warmup_hours].reset_index()
    has_reserve = power["bid_reserve_kw"] > 0
    power["error_kw"] = (power["power_kw"] - power["target_kw"]).abs() * has_reserve
    hourly_mw = power.groupby(power.index // 120).mean() / 1000
    assert blocks["energy_usd"].to_numpy() == pytest.approx(hourly_mw["power_kw"] * energy_prices)
    assert result.reserve_usd == pytest.approx(hourly_mw["bid_reserve_kw"] @ (2 * energy_prices))
    assert result.error_usd == pytest.approx(100 * hourly_mw["error_kw"].sum())
    peak_kw = power["power_kw"].groupby(power.index // 30).mean().max()
    assert result.demand_usd == pytest.approx(peak_kw * 7.3 * hour_count / 730)
    assert result.cost_usd == pytest.approx(blocks["cost_usd"].sum() + result.unfinished_usd)
    jobs = pd.read_csv(tmp_path / "jobs.csv")
    job_usd = 0.3 * 300 / 3600 * energy_prices.mean() / 1000
    waiting_count = jobs["start_s"].isna().sum()
    unfinished_count = jobs["end_s"].isna().sum()
    assert waiting_count * job_usd < result.unfinished_usd < unfinished_count * job_usd
    assert result.saving_share > 0.1


def test_command_compares_strategies_and_writes_report(run_cli, tmp_path):
    signal = make_dated_signal(DAY, 26)
    table = pd.DataFrame({"time": pd.DatetimeIndex(signal.times, tz="UTC"), "value": signal.values})
    gap_rows = range(4 * 120, 6 * 120)
    table.drop(gap_rows).to_csv("signal.csv", index=False)
    site = make_backtest_site(rules={"block_minutes": 120})
    (tmp_path / "site.toml").write_text(format_site_file(site))

    output = run_cli(
        "backtest site.toml --signal signal.csv --out blocks.csv --report a.html --json "
        "--threads 1 --trace trace"
    )

    result = json.loads(output)
    capping = result["comparisons"]["capping alone"]
    assert (result["feasible"], result["hours"], len(pd.read_csv("blocks.csv"))) == (True, 24, 12)
    assert flexhall.settle("trace").feasible
    assert result["saving_share"] > result["comparisons"]["aqa"]["saving_share"]
    assert result["saving_share"] > capping["saving_share"] > 0
    assert capping["reserve_usd"] == 0
    assert result["baseline_usd"] == pytest.approx(24 * 0.1 * 200 * (0.1 + 0.7 * 0.3), rel=0.02)
    assert result["score"] > 0.9
    assert "carried over 1 of the signal's gaps" in result["notes"][0]
    assert "Lowest score" in (tmp_path / "a.html").read_text(encoding="utf-8")


def backtest_with_prices_of_other_dates(**options):
    prices = make_hourly_prices("2022-07-01", 1.0 + np.arange(24))
    signal = make_dated_signal("2024-01-03 22:00", 4)
    return run_backtest(make_backtest_site(), signal, prices=prices, **options)


def test_prices_of_other_dates_raise_by_default():
    with pytest.raises(flexhall.InputError, match=r"2024-01-03 to .*2022-07-01.*--pair-dates"):
        backtest_with_prices_of_other_dates()


def test_blocks_before_first_published_price_have_no_offer():
    prices = make_hourly_prices(DAY, [50, 50, 50])

    result = run_backtest(make_backtest_site(), make_dated_signal(DAY, 3), prices=prices)

    # The first price's hour ends after the second block's decision time.
    assert [block.reserve_kw > 0 for block in result.blocks] == [False, False, True]
    assert find_diagnostic(result.notes, "blocks_before_first_price").details["block_count"] == 2


def test_pair_dates_keeps_time_of_day():
    result = backtest_with_prices_of_other_dates(pair_dates=True)

    assert [block.energy_usd_per_mwh for block in result.blocks] == [23, 24, 1, 2]
    assert "dates_paired" in get_codes(result.notes)


def test_work_moves_out_of_expensive_tariff_hours():
    market = {"retail_usd_per_mwh": [50, 50, 50, 500] * 6, "reserve_usd_per_mwh": 0}
    site = make_site(make_job_type(qos_threshold=60, max_runtime_s=300), servers=200, market=market)

    blocks = run_backtest(site, make_dated_signal(DAY, 12)).to_frame()

    power_by_price_kw = blocks.groupby("energy_usd_per_mwh")["mean_power_kw"].mean()
    assert power_by_price_kw[500] < 0.7 * power_by_price_kw[50]


def test_event_is_called_at_event_start_hour():
    rules = {"event_start_hour": 2, "block_minutes": 120}
    site = make_backtest_site(program="emergency", rules=rules)

    blocks = run_backtest(site, make_dated_signal(DAY, 6)).to_frame()

    assert blocks["hours"].tolist() == [1, 1, 2, 1, 1]
    assert (blocks["reserve_usd"] > 0).tolist() == [False, False, True, False, False]


def test_site_under_market_minimum_gets_note():
    site = make_backtest_site(program="pjm")

    result = run_backtest(site, make_dated_signal(DAY, 1))

    assert result.mean_reserve_kw == 0
    assert result.notes[0].code == "reserve_below_minimum"


LOGGED_JOBS = job_logs.generate_jobs(12)


@pytest.fixture(scope="module")
def logged_site(tmp_path_factory):
    path = tmp_path_factory.mktemp("import") / "site.toml"
    site = flexhall.import_site(job_logs.format_sacct(LOGGED_JOBS), out=path, timezone=EASTERN).site
    return site.model_copy(
        update={"cluster": site.cluster.model_copy(update={"response_delay_s": 0})}
    )


def backtest_replayed_jobs(site, jobs):
    signal = make_dated_signal("2025-03-16 06:00", 4)
    return run_backtest(site, signal, jobs=job_logs.format_sacct(jobs))


@pytest.fixture(scope="module")
def replay_result(logged_site):
    return backtest_replayed_jobs(logged_site, LOGGED_JOBS)


def test_replayed_jobs_deliver_reserve_without_kills(replay_result):
    assert replay_result.mean_reserve_kw > 0
    assert replay_result.jobs_killed == 0
    assert replay_result.tracking_miss_share < 0.1
    assert get_codes(replay_result.notes)[:2] == ["jobs_replayed", "later_log_days_used"]


def test_bid_on_job_log_offers_no_unpriced_reserve(logged_site):
    site = logged_site.with_market(energy_usd_per_mwh=30)

    result = backtest_replayed_jobs(site, LOGGED_JOBS)

    assert (result.mean_reserve_kw, result.reserve_usd) == (0, 0)
    assert "missing_reserve_price" in get_codes(result.notes)


def test_bids_do_not_depend_on_true_sizes_of_replayed_jobs(logged_site, replay_result):
    # These jobs start at 06:00 or later, and outlast the run at either size.
    is_lengthened = (LOGGED_JOBS["submit_s"] // 86_400 == 3) & (LOGGED_JOBS["nodes"] > 1)
    longer_jobs = LOGGED_JOBS.assign(run_s=LOGGED_JOBS["run_s"] + 9000 * is_lengthened)

    assert list_bids(backtest_replayed_jobs(logged_site, longer_jobs)) == list_bids(replay_result)


def test_site_without_job_log_offers_nothing_in_first_week(logged_site):
    result = backtest_replayed_jobs(logged_site.replace_job_log(None), LOGGED_JOBS)

    assert result.saving_usd == 0
    assert "no_job_history" in get_codes(result.notes)


def test_infeasible_blocks_run_uncapped_and_are_counted(monkeypatch):
    """Only the first search is feasible, so the comparisons have no feasible block."""
    results = [flexhall.Bid(50, 0)]

    def create_one_bid(*_):
        if not results:
            raise flexhall.InfeasibleError("too many jobs")
        return results.pop()

    monkeypatch.setattr(BlockBidder, "create_bid", create_one_bid)

    result = flexhall.backtest(make_backtest_site(), make_dated_signal(DAY, 3))

    assert result.notes[0].details == {"block_count": 2}
    assert result.comparisons["aqa"].saving_share == pytest.approx(0)


@pytest.mark.parametrize(("gate_minutes", "expected_hours"), [(10, 0.25), (85, 1.5)])
def test_search_sees_queue_five_minutes_before_gate_closure(
    gate_minutes, expected_hours, monkeypatch
):
    committed_hours = []

    def record_committed_hours(_, inputs):
        committed_hours.append(sum(hours for _, hours in inputs.committed_bids))
        return flexhall.Bid(90, 0)

    monkeypatch.setattr(BlockBidder, "create_bid", record_committed_hours)

    run_backtest(
        make_backtest_site(rules={"gate_minutes": gate_minutes}), make_dated_signal(DAY, 2)
    )

    assert committed_hours == pytest.approx([expected_hours] * 2)
