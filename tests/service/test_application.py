"""A cooling site's service in this process. The tests share its compiled models."""

import json
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from support import synthetic_plant
from support.servers import wait_until
from support.service import (
    NORMAL_READINGS,
    load_recent_values,
    make_readings_body,
    make_site_with_fitted_models,
    start_http_server,
    start_service,
)

import flexhall
from flexhall import InputError
from flexhall.cooling.data.readings import Reading
from flexhall.cooling.live_campaign import LiveCampaign
from flexhall.service.advice_task import AdviceTask
from flexhall.service.application import Service
from flexhall.utils.datetimes import DAY_S

# The operator has set a supply temperature that was never advised.
MANUAL_READINGS = NORMAL_READINGS | {"supply_c": 17.4}
HOT_READINGS = MANUAL_READINGS | {"rack_1": 28}
COLDEST_READINGS = NORMAL_READINGS | {"supply_c": 14, "fan": 1}
NORMAL_BODY = make_readings_body(NORMAL_READINGS)
OVERSIZED_BODY = b" " * 17_000_000
TOKEN = "secret"


@pytest.fixture
def site(tmp_path_factory):
    return make_site_with_fitted_models(tmp_path_factory)


@pytest.fixture
def client(site):
    with start_service(site) as http_client:
        yield http_client


@pytest.fixture(scope="module")
def shared_service(tmp_path_factory):
    """A service for tests of single requests, which never stores a reading of `power_kw`."""
    with Service(make_site_with_fitted_models(tmp_path_factory)) as service:
        yield service


@pytest.fixture(scope="module")
def shared_client(shared_service):
    with start_http_server(shared_service) as http_client:
        yield http_client


@pytest.fixture(scope="module")
def token_client(shared_service):
    with start_http_server(shared_service, TOKEN) as http_client:
        yield http_client


def omit_point(readings, omitted_point):
    return {point: value for point, value in readings.items() if point != omitted_point}


def post_until_advice(client, readings, kind, note=""):
    """Keep posting `readings` until the advice is of `kind`, with `note` in its notes."""

    def post_and_get_advice():
        client.post("/readings", json=make_readings_body(readings)).raise_for_status()
        advice = client.get("/advice").json()
        is_expected = advice.get("kind") == kind and note in " ".join(advice["notes"])
        return advice if is_expected else None

    return wait_until(post_and_get_advice, f"an advice of kind {kind}")


def load_trials(site):
    with closing(sqlite3.connect(site.cooling.database)) as database:
        return [json.loads(text) for (text,) in database.execute("SELECT readings FROM trials")]


def test_advice_is_the_fallback_without_readings(shared_client):
    kind = wait_until(lambda: shared_client.get("/advice").json().get("kind"), "the first advice")
    assert kind == "fallback"


def test_setpoint_that_is_only_in_the_log_is_stale(client):
    body = make_readings_body(omit_point(NORMAL_READINGS, "fan"))

    def post_and_check_health():
        client.post("/readings", json=body)
        return client.get("/health").json()["stale"] == ["fan"]

    wait_until(post_and_check_health, "fan to be the only stale point")


def test_advice_starts_from_the_setpoints_in_force(client):
    advice = post_until_advice(client, MANUAL_READINGS, "explore")
    assert advice["setpoints"]["supply_c"] - advice["changes"]["supply_c"] == pytest.approx(17.4)
    assert client.get("/health").json()["ok"]


@pytest.fixture
def task(site):
    """An advice task that has advised once, and has no trial due for four hours."""
    with closing(AdviceTask(flexhall.Site(cooling=site.cooling), set(), Mock())) as task:
        report_and_poll(site, task, MANUAL_READINGS)
        assert task.advice.kind == "explore"
        yield task


def report_and_poll(site, task, readings):
    with LiveCampaign(site) as campaign:
        now_ms = round(1000 * time.time())
        campaign.append_readings(Reading(name, now_ms, value) for name, value in readings.items())
    task.issue_advice_if_due()


def test_advice_stands_while_readings_stay_in_its_range(site, task):
    advice = task.advice
    task.advice_time_s -= 60
    report_and_poll(site, task, {"load_kw": 540, "rack_1": 22})
    assert task.advice is advice


def test_reading_near_limit_replaces_advice(site, task):
    report_and_poll(site, task, {"rack_1": 26.9})
    assert task.advice.kind == "recover"
    assert task.advice.setpoints["supply_c"] < 17.4


def test_context_outside_certified_range_replaces_advice(site, task):
    load_kw = max(task.advice.context_range["load_kw"]) + 1
    task.advice_time_s -= 60
    report_and_poll(site, task, {"load_kw": load_kw})
    assert task.advice.context["load_kw"] == load_kw


def test_stale_reading_near_limit_rules_out_fallback(site):
    with closing(AdviceTask(site, set(), Mock())) as task, LiveCampaign(site) as campaign:
        campaign.append_readings([Reading("rack_1", round(1000 * time.time()) - 60_000, 26.9)])
        report_and_poll(site, task, omit_point(COLDEST_READINGS, "rack_1"))
    assert task.stale_points == ["rack_1"]
    assert task.advice.setpoints["supply_c"] == 14


def test_preview_with_stale_point_uses_request_readings(site):
    with closing(AdviceTask(site, set(), Mock())) as task, LiveCampaign(site) as campaign:
        report_and_poll(site, task, omit_point(COLDEST_READINGS, "power_kw"))
        advice = task.preview_advice(campaign, {"Rack 1": 26.9}, None)
        with pytest.raises(InputError, match="inlet_3"):
            task.preview_advice(campaign, {"inlet_3": 35}, None)
    assert (task.advice.setpoints["supply_c"], advice.setpoints["supply_c"]) == (17, 14)


def test_expired_advice_is_replaced(task):
    expired_advice = task.advice = replace(task.advice, expires="2020-01-01T00:00Z")
    task.issue_advice_if_due()
    assert task.advice.expires > expired_advice.expires


def test_unreadable_readings_replace_advice_with_fallback(task, monkeypatch):
    error = flexhall.FlexhallError("damaged")
    monkeypatch.setattr(LiveCampaign, "get_latest_readings", Mock(side_effect=error))
    with pytest.raises(flexhall.FlexhallError):
        task.issue_advice_if_due()
    assert task.advice.setpoints == synthetic_plant.FALLBACK


def test_health_counts_readings_of_unknown_points(client):
    for _ in range(2):
        client.post("/readings", json=make_readings_body(NORMAL_READINGS | {"inlet_3": 35}))
    health = client.get("/health").json()
    assert (health["unknown_readings"], health["unknown_points"]) == (2, ["inlet_3"])


def test_preview_overrides_the_live_context(client):
    client.post("/readings", json=NORMAL_BODY)
    advice = client.post("/advice", json={"context": {"load_kw": 510}}).json()
    assert advice["context"] == synthetic_plant.CONTEXT | {"load_kw": 510}


def test_limit_violation_records_a_trial_and_advises_recovery(site, client):
    advice = post_until_advice(client, HOT_READINGS, "recover")
    assert "rack_1" in advice["why"]
    assert "28" in advice["why"]
    assert HOT_READINGS in load_trials(site)


def test_stale_sensor_gives_the_fallback_only_once_no_limit_is_violated(client):
    post_until_advice(client, HOT_READINGS, "recover")
    post_until_advice(
        client, omit_point(HOT_READINGS, "rack_2"), "recover", note="no fresh reading of rack_2"
    )
    advice = post_until_advice(client, omit_point(MANUAL_READINGS, "rack_2"), "fallback")
    assert advice["setpoints"] == synthetic_plant.FALLBACK
    assert client.get("/health").json()["stale"] == ["rack_2"]
    assert "flexhall_stale_points 1.0" in client.get("/metrics").text
    assert client.post("/advice", json={}).json()["kind"] == "fallback"


def test_retraining_adds_packed_and_unpacked_readings_to_the_log(site):
    times_ms = 1000 * round(time.time()) - 1000 * np.arange(2500)[::-1]
    values = times_ms % 7 + 100.0
    with LiveCampaign(site) as campaign:
        initial_row_count = len(campaign.read_log())
        for indices in np.array_split(np.arange(2500), 5):  # the fifth batch triggers packing
            campaign.append_readings(
                Reading("power_kw", int(times_ms[index]), values[index]) for index in indices
            )
        packed_duplicate = Reading("Power kW", int(times_ms[0]), 5.0)
        unpacked_reading = Reading("power_kw", int(times_ms[-1]) + 1, 99.0)
        campaign.append_readings([packed_duplicate, unpacked_reading])
        assert load_recent_values(site, "power_kw") == [*values, 99]

        assert campaign.get_training_lag_s() > DAY_S
        campaign.retrain_models()
        assert campaign.get_training_lag_s() == 0
        assert len(campaign.read_log()) == initial_row_count + 2501


@pytest.mark.parametrize(
    ("body", "expected_detail"),
    [
        pytest.param(NORMAL_BODY + make_readings_body({"rack_1": "warm"}), "'warm'", id="text"),
        pytest.param(
            make_readings_body(NORMAL_READINGS, time="2099-01-01T00:00Z"),
            "sender's clock",
            id="future_time",
        ),
        pytest.param(make_readings_body({"nothing": 1}), "'nothing'", id="no_known_point"),
        pytest.param({"power_kw": 1}, "valid list", id="not_a_list"),
        pytest.param(NORMAL_BODY * 7000, "at most 50000", id="too_many_readings"),
    ],
)
def test_invalid_readings_request_stores_nothing(
    shared_service, shared_client, body, expected_detail
):
    response = shared_client.post("/readings", json=body)
    assert response.status_code == 422
    assert expected_detail in response.json()["detail"]
    assert load_recent_values(shared_service.site, "power_kw") == []


@pytest.mark.parametrize("content", [OVERSIZED_BODY, [OVERSIZED_BODY]], ids=["sized", "chunked"])
def test_oversized_body_is_rejected(shared_client, content):
    headers = {"Content-Type": "application/json"}
    assert shared_client.post("/readings", content=content, headers=headers).status_code == 413


def test_receipt_lists_unused_points(shared_client):
    body = make_readings_body(synthetic_plant.CONTEXT | {"other": 1}, time=time.time())
    receipt = shared_client.post("/readings", json=body).json()
    assert receipt == {"stored": len(synthetic_plant.CONTEXT), "unused_points": ["other"]}


def test_bid_route_needs_a_cluster(shared_client):
    assert shared_client.post("/bid", json={}).status_code == 404


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        pytest.param({"Origin": "http://other.example"}, 403, id="cross_origin"),
        pytest.param({"Origin": "null"}, 403, id="opaque_origin"),
        pytest.param({"Host": "other.example:8321"}, 403, id="foreign_host"),
        pytest.param({"Content-Type": "text/plain"}, 415, id="not_json"),
        pytest.param({"Origin": "http://[::1]:8321", "Host": "[::1]:8321"}, 200, id="same_origin"),
    ],
)
def test_write_must_be_same_origin_json(shared_client, headers, expected_status):
    body = make_readings_body(synthetic_plant.CONTEXT)
    response = shared_client.post("/readings", json=body, headers=headers)
    assert response.status_code == expected_status


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        pytest.param({}, 401, id="missing"),
        pytest.param({"Authorization": "Bearer wrong"}, 401, id="wrong"),
        pytest.param({"Authorization": f"Bearer {TOKEN}"}, 200, id="correct"),
    ],
)
def test_bearer_token_is_required(token_client, headers, expected_status):
    assert token_client.get("/health", headers=headers).status_code == expected_status


def test_token_is_accepted_as_a_basic_auth_password(token_client):
    assert "/bid" in token_client.get("/openapi.json", auth=("anyone", TOKEN)).json()["paths"]


def test_second_service_for_a_site_is_refused(shared_service):
    with (
        pytest.raises(InputError, match="another service is running"),
        Service(shared_service.site),
    ):
        pass


def test_serve_needs_a_token_for_a_non_loopback_host(shared_service, monkeypatch):
    monkeypatch.delenv("FLEXHALL_TOKEN", raising=False)
    with pytest.raises(InputError, match="set FLEXHALL_TOKEN"):
        flexhall.serve(shared_service.site, host="0.0.0.0", port=-1)  # this port never binds
