"""Start processes and an MQTT broker on loopback, and wait for their effects."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import paho.mqtt.client as paho
import pytest

SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin"


def skip_or_fail_test(reason):
    """Skip the test, or fail it if REQUIRE_SERVERS says that every server must be available."""
    if os.environ.get("REQUIRE_SERVERS"):
        pytest.fail(reason)
    pytest.skip(reason)


def require_programs(*programs):
    for program in programs:
        if not shutil.which(program, path=SEARCH_PATH):
            skip_or_fail_test(f"needs {program}")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


def wait_until(predicate, description, timeout_s=30):
    """Poll `predicate`, and return its first truthy result."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := predicate()):
        assert time.monotonic() < deadline_s, (
            f"timed out after {timeout_s} s waiting for {description}"
        )
        time.sleep(0.05)
    return result


@contextmanager
def start_process(*arguments, log_path=os.devnull, environment=None):
    """Yield a running process, and terminate it afterward."""
    full_environment = os.environ | {"PATH": SEARCH_PATH} | (environment or {})
    with (
        Path(log_path).open("a") as log_file,
        subprocess.Popen(
            list(map(str, arguments)), stdout=log_file, stderr=log_file, env=full_environment
        ) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


def start_flexhall(*arguments, **options):
    return start_process(sys.executable, "-m", "flexhall", *arguments, **options)


@contextmanager
def start_mosquitto(directory, port, settings="allow_anonymous true"):
    """Yield a broker's process. Its sessions persist in `directory` across restarts."""
    require_programs("mosquitto")
    config_path = Path(directory, "mosquitto.conf")
    config_path.write_text(
        f"listener {port} 127.0.0.1\npersistence true\npersistence_location {directory}/\n"
        f"user root\nmax_queued_messages 0\n{settings}\n"
    )
    with start_process("mosquitto", "-c", config_path) as process:
        wait_until(lambda: is_listening(port), "mosquitto to listen")
        yield process


@contextmanager
def connect_mqtt_client(port, *topics):
    """Yield a paho client, whose `received` lists the JSON messages on `topics`."""
    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.received = []

    def subscribe_to_topics(*_):
        for topic in topics:
            client.subscribe(topic, qos=1)

    client.on_connect = subscribe_to_topics
    client.on_message = lambda _, __, message: client.received.append(json.loads(message.payload))
    client.connect("127.0.0.1", port)
    client.loop_start()
    try:
        yield client
    finally:
        client.disconnect()
        client.loop_stop()
