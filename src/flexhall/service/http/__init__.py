"""The service's HTTP API and operator page."""
