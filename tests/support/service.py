"""Sites, clients and an in-process server for the tests of `flexhall serve`."""

import os
import shutil
import socket
import threading
import time
from contextlib import contextmanager

import httpx
from filelock import FileLock

from flexhall import Campaign, Site
from flexhall.cooling.live_campaign import LiveCampaign
from flexhall.service.application import Service
from flexhall.service.http.app import create_app
from flexhall.service.http.connection_pool import ConnectionLimits
from flexhall.service.http.limited_server import LimitedServer
from support import synthetic_plant

SETTLE_MINUTES = 0.005
NORMAL_READINGS = (
    synthetic_plant.FALLBACK
    | synthetic_plant.CONTEXT
    | {"power_kw": 108, "rack_1": 21.4, "rack_2": 18.4}
)


def make_site_with_fitted_models(tmp_path_factory):
    """Return a cooling site that advises every 1.2 s, on a new copy of the fitted database."""
    database_path = tmp_path_factory.mktemp("site") / "site.db"
    shutil.copy(_fit_shared_database(tmp_path_factory), database_path)
    site = synthetic_plant.make_site(database_path, settle_minutes=SETTLE_MINUTES)
    return Site(
        **site.model_dump(exclude_unset=True), serve={"advice_minutes": 0.02, "stale_minutes": 0.02}
    )


def _fit_shared_database(tmp_path_factory):
    """Ingest the synthetic log and fit its models once for all xdist workers. Return the path."""
    session_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        session_directory = session_directory.parent
    shared_path = session_directory / "fitted-plant.db"
    with FileLock(shared_path.with_suffix(".lock")):
        if not shared_path.exists():
            path = tmp_path_factory.mktemp("fitting") / "site.db"
            site = synthetic_plant.make_site(path, settle_minutes=SETTLE_MINUTES)
            with Campaign(site) as campaign:
                campaign.ingest(synthetic_plant.generate_log())
            path.rename(shared_path)
    return shared_path


def make_readings_body(values, **extra_fields):
    return [{"point": point, "value": value, **extra_fields} for point, value in values.items()]


def load_recent_values(site, point):
    """Return the values that the site's database holds for the past hour."""
    with LiveCampaign(site) as campaign:
        since_ms = 1000 * round(time.time() - 3600)
        return campaign.get_recent_readings(point, since_ms).values.tolist()


def create_http_client(port):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=90, trust_env=False)


@contextmanager
def start_app_server(app, limits, *tls_paths):
    """Serve an ASGI application on a thread, and yield its port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = LimitedServer(app, listener, limits, *tls_paths)
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def start_http_server(service, token=None):
    """Serve a running `Service` on a thread, and yield a client for it."""
    with (
        start_app_server(create_app(service, token), ConnectionLimits()) as port,
        create_http_client(port) as client,
    ):
        yield client


@contextmanager
def start_service(site):
    """Run a site's service in this process, and yield an HTTP client for it."""
    with Service(site) as service, start_http_server(service) as client:
        yield client
