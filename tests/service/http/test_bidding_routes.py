import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.backtests import make_hourly_prices
from support.factories import make_job_type, make_site
from support.service import start_service

import flexhall
from flexhall.service.bidding_task import BiddingTask
from flexhall.service.http import bidding_routes

SIGNAL = flexhall.Signal(flexhall.synthetic_signal(24).values[::5], period_s=10)
SEED = 3
SCENARIO_BODY = {"signal": {"values": SIGNAL.values.tolist(), "period_s": 10}, "seed": SEED}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    tables = make_site(make_job_type(), standby_power_w=400).model_dump(exclude_unset=True)
    return flexhall.Site(**tables, serve={"bids": str(tmp_path_factory.mktemp("site") / "bids")})


@pytest.fixture(scope="module")
def client(site):
    with start_service(site) as http_client:
        yield http_client


@pytest.fixture(scope="module")
def library_bid(site):
    return flexhall.bid(site, SIGNAL, seed=SEED)


def test_post_bid_matches_the_library(client, library_bid):
    assert client.post("/bid", json=SCENARIO_BODY).json() == json.loads(library_bid.to_json())


def test_health_and_post_bid_name_the_missing_signal_key(client):
    bid = client.post("/bid", json={}).json()

    assert bid["reserve_kw"] == 0
    assert "signal under [serve]" in bid["check"]["notes"][0]
    assert bid["check"]["notes"][0] in client.get("/health").json()["problems"]


def test_routes_use_the_services_price_files(site, tmp_path, monkeypatch):
    prices_path = tmp_path / "prices.csv"
    make_hourly_prices("2024-06-03", [10, 50]).drop(columns="reserve").to_csv(
        prices_path, index=False
    )
    serve = {"bids": str(tmp_path / "bids"), "prices": [str(prices_path)]}
    priced_site = flexhall.Site(**site.model_dump(exclude_unset=True) | {"serve": serve})
    monkeypatch.setattr(BiddingTask, "submit_due_bid", lambda _: None)

    with start_service(priced_site) as client:
        bid = client.post("/bid", json=SCENARIO_BODY | {"now": "2024-06-03T00:20-04:00"}).json()
        run_body = SCENARIO_BODY | {"bid": {"power_kw": 16, "reserve_kw": 2}, "hours": 2}
        outcome = client.post("/simulate", json=run_body).json()

    assert (bid["check"]["usd_per_mwh"], bid["reserve_kw"]) == ({"energy": 50}, 0)
    assert outcome["cost_usd_per_hour"] == pytest.approx(0.03 * outcome["mean_power_kw"])


def test_post_simulate_accepts_a_bid_and_a_state(client, library_bid):
    state = [{"job_type": "job", "state": "waiting", "age_s": 5, "count": 3}]
    body = SCENARIO_BODY | {"bid": json.loads(library_bid.to_json()), "state": state}
    assert client.post("/simulate", json=body).json()["feasible"]


def test_post_simulate_runs_a_block_bid_from_its_state(client):
    block = {"start": "2025-03-01T10:00:00Z", "end": "2025-03-01T10:30:00Z"}
    body = SCENARIO_BODY | {"bid": {"power_kw": 18, "reserve_kw": 2} | block, "state": []}
    outcome = client.post("/simulate", json=body).json()
    assert (outcome["warmup_hours"], outcome["interval_hours"]) == (0, 0.5)
    assert outcome["verdict"] == "feasible"


def test_post_simulate_rejects_an_invalid_bid(client):
    response = client.post("/simulate", json={"bid": {"power_kw": -1, "reserve_kw": 0}})
    assert response.status_code == 422


def test_post_bid_is_limited_in_concurrency(client, library_bid, monkeypatch):
    request_count = bidding_routes.MAX_CONCURRENT_COMPUTATIONS
    all_started = threading.Barrier(request_count + 1, timeout=30)
    may_finish = threading.Event()

    def block_bid(*_):
        all_started.wait()
        may_finish.wait(30)
        return library_bid

    monkeypatch.setattr(bidding_routes, "create_next_bid", block_bid)
    with ThreadPoolExecutor(request_count) as pool:
        responses = [pool.submit(client.post, "/bid", json={}) for _ in range(request_count)]
        all_started.wait()
        extra_response = client.post("/bid", json={})
        may_finish.set()
    assert extra_response.status_code == 429
    assert [response.result().status_code for response in responses] == [200] * request_count
