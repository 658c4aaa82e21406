"""Loopback servers and a simulated cluster, from the test suite's `support` package."""

import sys
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

import httpx

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import closed_loop, servers

__all__ = ["closed_loop", "servers", "start_service"]

TIMEOUT_S = 120


class RunningService(NamedTuple):
    process: Popen
    client: httpx.Client

    def wait_for_first_bid(self):
        servers.wait_until(lambda: self.client.get("/bid").is_success, "the first bid", TIMEOUT_S)

    def read_memory_mb(self):
        """Return the resident set size of the process. This needs Linux."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmRSS:")[2].split()[0]) / 1000


@contextmanager
def start_service(site_path):
    """Run `flexhall serve`, and yield once it listens and is connected to its broker, if any."""
    port = servers.find_free_port()
    base_url = f"http://127.0.0.1:{port}"
    with (
        servers.start_flexhall("serve", site_path, "--port", port) as process,
        httpx.Client(base_url=base_url, timeout=TIMEOUT_S, trust_env=False) as client,
    ):
        servers.wait_until(lambda: servers.is_listening(port), "the service to listen", TIMEOUT_S)
        # /health lists a broker that is not connected among its problems.
        servers.wait_until(lambda: "MQTT" not in client.get("/health").text, "the MQTT connection")
        yield RunningService(process, client)
