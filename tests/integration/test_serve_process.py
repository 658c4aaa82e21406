"""`flexhall serve` as a process, with a real broker, a real browser and SIGKILL."""

import json
import os
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import synthetic_plant
from support.servers import (
    connect_mqtt_client,
    find_free_port,
    is_listening,
    require_programs,
    start_flexhall,
    start_mosquitto,
    wait_until,
)
from support.service import (
    NORMAL_READINGS,
    create_http_client,
    load_recent_values,
    make_readings_body,
    make_site_with_fitted_models,
)

from flexhall.config import format_site_file

CHROMIUM_OPTIONS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
)


@pytest.fixture
def site(tmp_path_factory):
    return make_site_with_fitted_models(tmp_path_factory)


@contextmanager
def start_service_process(site, log_directory, broker_port=None):
    """Yield the process and an HTTP client, once it listens and has reached the broker."""
    text = format_site_file(site.model_copy(update={"name": "<b>hall"}))
    text += "[serve]\nadvice_minutes = 0.02\nstale_minutes = 0.05\n"
    if broker_port:
        text += f'[mqtt]\nhost = "127.0.0.1"\nport = {broker_port}\nprefix = "out"\n'
        text += 'readings = { "racks/+/inlet" = "rack_{}", "plant/#" = "{}" }\n'
    # `format_site_file` omits the database path, which defaults to that of the site file.
    site_path = Path(site.cooling.database).with_suffix(".toml")
    site_path.write_text(text)
    port = find_free_port()
    log_path = log_directory / "log"
    with (
        start_flexhall("serve", site_path, "--port", port, log_path=log_path) as process,
        create_http_client(port) as client,
    ):
        wait_until(
            lambda: is_listening(port) or process.poll() is not None,
            "the service to listen",
            timeout_s=90,
        )
        wait_until(lambda: not has_broker_problem(client), "the service to reach the broker")
        yield process, client


def has_broker_problem(client):
    return any("MQTT broker" in problem for problem in client.get("/health").json()["problems"])


def dump_page_dom(url, profile_directory):
    arguments = ["chromium", *CHROMIUM_OPTIONS, f"--user-data-dir={profile_directory}"]
    if os.geteuid() == 0:
        arguments.append("--no-sandbox")
    result = subprocess.run(
        [*arguments, "--dump-dom", url], capture_output=True, text=True, timeout=60
    )
    return result.stdout


def test_mqtt_readings_survive_a_broker_restart_and_a_service_crash(site, tmp_path):
    port = find_free_port()
    start_s = round(time.time()) - 1000

    def publish_readings(publisher, indices):
        for index in indices:
            payload = json.dumps({"value": index / 100, "time": start_s + index / 10})
            message = publisher.publish("racks/9/inlet", payload, qos=1)
        message.wait_for_publish(30)

    def wait_for_stored_count(min_count):
        wait_until(
            lambda: len(load_recent_values(site, "rack_9")) >= min_count,
            f"{min_count} stored readings",
        )

    with (
        start_mosquitto(tmp_path, port) as broker,
        connect_mqtt_client(port, "out/advice") as publisher,
    ):
        publisher.publish("plant/power_kw", "55", qos=1, retain=True)
        publisher.publish("plant/pumps", "3", qos=1, retain=True).wait_for_publish()
        with start_service_process(site, tmp_path, port) as (service, client):
            publisher.publish("plant/fan", "{broken", qos=1)
            publisher.publish("plant/fan", json.dumps({"value": 10**400}), qos=1)
            publisher.publish("plant/all", json.dumps(synthetic_plant.CONTEXT), qos=1)
            publish_readings(publisher, [*range(5, 100), *range(100)])  # late ones and duplicates
            wait_for_stored_count(100)
            assert wait_until(lambda: publisher.received, "an advice")[-1]["kind"] == "fallback"
            assert "flexhall_readings_refused_total 2.0" in client.get("/metrics").text

            publisher.loop_stop()
            broker.terminate()
            broker.wait()
            wait_until(lambda: has_broker_problem(client), "/health to report the broker")
            with start_mosquitto(tmp_path, port), connect_mqtt_client(port) as new_publisher:
                publish_readings(new_publisher, range(100, 200))
                wait_for_stored_count(200)

                sender = threading.Thread(
                    target=publish_readings, args=[new_publisher, range(200, 3000)]
                )
                sender.start()
                wait_for_stored_count(301)
                service.kill()
                sender.join()
                with start_service_process(site, tmp_path, port):
                    wait_for_stored_count(3000)

    assert load_recent_values(site, "rack_9") == [index / 100 for index in range(3000)]
    assert load_recent_values(site, "power_kw") == []  # retained, so of unknown age
    assert set(load_recent_values(site, "pumps")) == {3}  # retained, but a setpoint
    assert set(load_recent_values(site, "load_kw")) == {500}


def test_http_readings_are_shown_in_a_browser_and_survive_a_crash(site, tmp_path):
    require_programs("chromium")
    with start_service_process(site, tmp_path) as (service, client):
        client.post("/readings", json=make_readings_body(NORMAL_READINGS)).raise_for_status()
        page = dump_page_dom(str(client.base_url), tmp_path / "browser")
        assert "<h1>&lt;b&gt;hall</h1>" in page
        assert "Cooling advice" in page
        assert "worst of rack_* (max 27)</text>" in page
        assert not any(tag in page for tag in ("<script", "<link", "<img"))

        start_s = round(time.time()) - 100
        for index in range(20):
            body = make_readings_body({"rack_9": index}, time=start_s + index)
            client.post("/readings", json=body).raise_for_status()
        service.kill()
    assert load_recent_values(site, "rack_9") == list(range(20))
