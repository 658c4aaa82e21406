"""The MQTT client against a real broker that requires TLS and a password."""

import subprocess

import pytest
from support.factories import make_site
from support.servers import find_free_port, require_programs, start_mosquitto, wait_until

from flexhall import Site
from flexhall.adapters.factory import create_measurement_source

USERNAME = "hall"
PASSWORD = "correct"


@pytest.fixture(scope="module")
def secure_site(tmp_path_factory):
    """A site whose broker is running, with its certificate and username in the environment."""
    require_programs("mosquitto", "mosquitto_passwd", "openssl")
    directory = tmp_path_factory.mktemp("broker")
    for command in (
        "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem",
        f"mosquitto_passwd -b -c passwords {USERNAME} {PASSWORD}",
    ):
        subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    settings = (
        f"certfile {directory}/certificate.pem\nkeyfile {directory}/key.pem\n"
        f"password_file {directory}/passwords"
    )
    port = find_free_port()
    with start_mosquitto(directory, port, settings), pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("FLEXHALL_MQTT_CA", str(directory / "certificate.pem"))
        monkeypatch.setenv("FLEXHALL_MQTT_USERNAME", USERNAME)
        yield Site(
            **make_site().model_dump(exclude_unset=True), mqtt={"host": "127.0.0.1", "port": port}
        )


def attempt_connection(site):
    """Return the client's `connection_error` after its first attempt."""
    client = create_measurement_source(site, {"signal": "grid/signal"})
    client.start(lambda batch: None)
    try:
        wait_until(
            lambda: getattr(client.connection_error, "code", None) != "connecting",
            "the broker's response",
        )
        return client.connection_error
    finally:
        client.stop()


def test_client_connects_with_credentials_from_the_environment(secure_site, monkeypatch):
    monkeypatch.setenv("FLEXHALL_MQTT_PASSWORD", PASSWORD)
    assert attempt_connection(secure_site) is None


def test_wrong_password_is_reported_as_refused(secure_site, monkeypatch):
    monkeypatch.setenv("FLEXHALL_MQTT_PASSWORD", "wrong")
    error = attempt_connection(secure_site)
    assert error.code == "connection_refused"
    assert error.details["reason_code"] == 0x87  # "Not authorized" in MQTT 5
