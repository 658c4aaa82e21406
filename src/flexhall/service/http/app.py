"""Assemble the HTTP application, and serve the operator page, the health report and the metrics."""

from importlib.metadata import version

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from flexhall.service.application import Health, Service
from flexhall.service.http.bidding_routes import add_bidding_routes
from flexhall.service.http.cooling_routes import add_cooling_routes
from flexhall.service.http.errors import add_error_handlers
from flexhall.service.http.metrics import ServiceCollector
from flexhall.service.http.operator_page import OperatorPageRenderer
from flexhall.service.http.security_middleware import SecurityMiddleware


def create_app(service: Service, token: str | None) -> FastAPI:
    """Create the ASGI application. If `token` is not None, every request must carry it."""
    # FastAPI's documentation pages are disabled, as they load their scripts from the internet.
    app = FastAPI(title="flexhall", version=version("flexhall"), docs_url=None, redoc_url=None)
    app.add_middleware(SecurityMiddleware, token=token)
    add_error_handlers(app)
    add_bidding_routes(app, service)
    add_cooling_routes(app, service)
    _add_monitoring_routes(app, service)
    return app


def _add_monitoring_routes(app: FastAPI, service: Service) -> None:
    page_renderer = OperatorPageRenderer(service)
    registry = CollectorRegistry()
    registry.register(ServiceCollector(service))

    @app.get("/", response_class=HTMLResponse)
    def get_operator_page() -> HTMLResponse:
        headers = {"X-Frame-Options": "DENY", "Cache-Control": "no-store"}
        return HTMLResponse(page_renderer.render_html(), headers=headers)

    @app.get("/health")
    async def get_health() -> Health:
        """Always 200 while the service runs. `ok` is false if anything is stale or failing."""
        return service.get_health()

    @app.get("/metrics", response_class=Response)
    async def get_metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
