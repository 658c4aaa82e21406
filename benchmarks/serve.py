"""Load the service with readings until a `kill -9`, and measure the HTTP overhead of a bid."""

import argparse
import json
import threading
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import print_header, print_row, time_call
from testbed import servers, start_service

import flexhall
from flexhall.config import format_site_file
from flexhall.cooling.example import generate_example_site_log
from flexhall.cooling.live_campaign import LiveCampaign
from flexhall.cooling.plant import Plant

POINT_COUNT = 100
BATCHES_PER_S = 10
ADVICE_INTERVAL_S = 2
REDELIVERY_WAIT_S = 5
BID_PAIR_COUNT = 20


class AdvicePoller(threading.Thread):
    """Request advice periodically, and record its latency and the service's memory use."""

    def __init__(self, service):
        super().__init__()
        self._service = service
        self.stop_event = threading.Event()
        self.latencies_s = []
        self.memory_samples_mb = []

    def run(self):
        while not self.stop_event.wait(ADVICE_INTERVAL_S):
            response, latency_s = time_call(self._service.client.post, "/advice", json={})
            assert response.json()["kind"] != "fallback", response.text
            self.latencies_s.append(latency_s)
            self.memory_samples_mb.append(self._service.read_memory_mb())

    def format_latency(self):
        return f"{np.median(self.latencies_s):.2f}, {max(self.latencies_s):.2f}"

    def format_memory_by_third(self):
        third = len(self.memory_samples_mb) // 3
        return ", ".join(f"{self.memory_samples_mb[index]:.0f}" for index in (third, 2 * third, -1))


def set_up_plant(site_path, broker_port):
    """Write the site file and ingest a log. Return the latest value of `POINT_COUNT` points."""
    mqtt_section = (
        f'[mqtt]\nhost = "127.0.0.1"\nport = {broker_port}\nreadings = {{ "in/+" = "{{}}" }}\n'
    )
    site_path.write_text(format_site_file(flexhall.load_site("plant")) + mqtt_section)
    log = generate_example_site_log(Plant(), end_s=time.time() - 3600)
    with flexhall.Campaign(site_path) as campaign:
        campaign.ingest(log)
    plant_values = log.iloc[-1].drop("time").astype(float).to_dict()
    extra_rack_count = POINT_COUNT - len(plant_values)
    return plant_values | {f"rack_inlet_x{index}": 22.0 for index in range(extra_rack_count)}


def generate_batches(point_values, readings_per_s, duration_s):
    """Yield batches of readings in real time. No point has two readings with the same time."""
    start_s = time.time()
    scans_per_batch = readings_per_s // BATCHES_PER_S // POINT_COUNT
    for batch_index in range(duration_s * BATCHES_PER_S):
        send_time_s = start_s + batch_index / BATCHES_PER_S
        time.sleep(max(send_time_s - time.time(), 0))
        # The scans are spread over the interval that ends at the batch's send time.
        scan_ages_s = (1 - np.arange(scans_per_batch) / scans_per_batch) / BATCHES_PER_S
        yield [
            {"point": point, "value": value, "time": time_s}
            for time_s in (send_time_s - scan_ages_s).tolist()
            for point, value in point_values.items()
        ]


def post_batch(http_client, batch):
    http_client.post("/readings", json=batch).raise_for_status()


def publish_batch(mqtt_client, batch):
    """Publish one message for each reading, and wait for the broker to acknowledge the last."""
    for reading in batch:
        payload = json.dumps({"value": reading["value"], "time": reading["time"]})
        message = mqtt_client.publish(f"in/{reading['point']}", payload, qos=1)
    message.wait_for_publish()


def send_load(send_batch, batches, duration_s, poller):
    """Send all batches while `poller` runs, and return the number of acknowledged readings."""
    # Polling ends early, so that no request is in flight when the service is killed.
    polling_end_s = time.time() + duration_s - ADVICE_INTERVAL_S
    acknowledged_count = 0
    poller.start()
    for batch in batches:
        send_batch(batch)
        acknowledged_count += len(batch)
        if time.time() > polling_end_s:
            poller.stop_event.set()
    return acknowledged_count


def count_stored_readings(site_path, since_ms):
    with LiveCampaign(site_path) as campaign:
        return sum(
            len(campaign.get_recent_readings(point, since_ms).values)
            for point in campaign.get_latest_readings()
        )


def benchmark_transport(transport, readings_per_s, duration_s):
    broker_port = servers.find_free_port()
    with (
        TemporaryDirectory() as directory,
        servers.start_mosquitto(directory, broker_port),
        servers.connect_mqtt_client(broker_port) as mqtt_client,
    ):
        site_path = Path(directory, "site.toml")
        since_ms = round(1000 * time.time()) - 1000
        point_values = set_up_plant(site_path, broker_port)
        with start_service(site_path) as service:
            senders = {
                "HTTP": partial(post_batch, service.client),
                "MQTT": partial(publish_batch, mqtt_client),
            }
            batches = generate_batches(point_values, readings_per_s, duration_s)
            poller = AdvicePoller(service)
            acknowledged_count, elapsed_s = time_call(
                send_load, senders[transport], batches, duration_s, poller
            )
            service.process.kill()
            stored_count_at_kill = count_stored_readings(site_path, since_ms)
            poller.join()
        # After a restart, the broker redelivers the messages that the service did not acknowledge.
        with start_service(site_path):
            time.sleep(REDELIVERY_WAIT_S)
        print_row(
            transport,
            f"{stored_count_at_kill / elapsed_s:,.0f}",
            poller.format_latency(),
            poller.format_memory_by_third(),
            f"{count_stored_readings(site_path, since_ms):,} of {acknowledged_count:,}",
        )


def benchmark_bid_overhead():
    site = flexhall.load_site("W4")
    with TemporaryDirectory() as directory:
        signal_path = Path(directory, "signal.csv")
        np.savetxt(signal_path, flexhall.synthetic_signal().values, fmt="%.5f")
        signal = flexhall.read_signal(signal_path)
        site_path = Path(directory, "site.toml")
        site_path.write_text(f'{format_site_file(site)}\n[serve]\nsignal = "signal.csv"\n')
        with start_service(site_path) as service:
            service.wait_for_first_bid()
            calls = (
                lambda: flexhall.bid(site, signal),
                lambda: service.client.post("/bid", json={}).raise_for_status(),
            )
            pairs_s = [
                [time_call(call).duration_s for call in calls] for _ in range(1 + BID_PAIR_COUNT)
            ]
    python_ms, http_ms = 1000 * np.transpose(pairs_s[1:])  # the first pair is a warm-up
    print_header("Bid in Python, ms", "Over HTTP", "Median of the differences")
    print_row(
        f"{np.median(python_ms):.0f}",
        f"{np.median(http_ms):.0f}",
        f"{np.median(http_ms - python_ms):.0f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "readings_per_s", type=int, nargs="?", default=5000, help="a multiple of 1000"
    )
    parser.add_argument("duration_s", type=int, nargs="?", default=60, help="for each transport")
    arguments = parser.parse_args()

    print_header(
        "Transport",
        "Readings stored per second",
        "Advice latency, s: median, maximum",
        "Memory in each third of the run, MB",
        "Acknowledged readings that survived",
    )
    for transport in ("HTTP", "MQTT"):
        benchmark_transport(transport, arguments.readings_per_s, arguments.duration_s)
    benchmark_bid_overhead()


if __name__ == "__main__":
    main()
