"""The `flexhall serve` command."""

from typing import Annotated

import flexhall
from flexhall.cli import options
from flexhall.cli.console import configure_logging, explain_missing_live_extra
from flexhall.cli.options import define_option


def run_service(
    site_source: options.SiteArgument,
    host: Annotated[
        str,
        define_option(
            "--host", "ADDRESS", "Address to listen on. Any but loopback requires FLEXHALL_TOKEN."
        ),
    ] = "127.0.0.1",
    port: options.PortOption = options.DEFAULT_PORT,
) -> None:
    """Serve cooling advice and bids, with an HTTP API and a web page."""
    site = flexhall.load_site(site_source)
    configure_logging()
    with explain_missing_live_extra():
        flexhall.serve(site, host, port)
