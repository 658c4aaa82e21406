"""Cap a node's power through the Redfish API of its baseboard management controller (BMC)."""

import os
import re
import ssl
from collections.abc import Collection
from http import HTTPStatus
from typing import Any

import httpx

from flexhall.adapters.placeholders import fill_placeholders, validate_hostname
from flexhall.adapters.protocols import PowerLimitState, UnsafePowerCapError
from flexhall.errors import FlexhallError, InputError

_TIMEOUT_S = 10
_MAX_KEEPALIVE_CONNECTIONS = 64
# `LimitException` is the action that a BMC takes when it cannot meet a cap.
_SAFE_LIMIT_EXCEPTIONS = (None, "NoAction", "LogEventOnly")
_ETAG_REQUIRED_STATUSES = (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.PRECONDITION_REQUIRED)
_URL_CREDENTIALS_PATTERN = re.compile(r"[^/]*@")  # "user:password@", which must not be logged


class RedfishActuator:
    """A `PowerActuator` for the first `PowerControl` of DMTF's `Power` resource, schema 1.7.

    The environment variables `FLEXHALL_BMC_USERNAME`, `FLEXHALL_BMC_PASSWORD` and
    `FLEXHALL_BMC_CA` give the login and the trusted certificate authority. `url_template` is the
    URL of the resource, with the placeholder `{node}`.
    """

    def __init__(self, url_template: str) -> None:
        self._url_template = url_template
        self._client = _create_http_client()
        self._etags: dict[str, str] = {}  # only for nodes whose BMC requires If-Match

    def get_power_limit(self, node: str) -> PowerLimitState:
        try:
            power_limit = self._send_request("GET", node).json()["PowerControl"][0]["PowerLimit"]
            limit_exception = power_limit.get("LimitException")
            reported_w = power_limit.get("LimitInWatts")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise FlexhallError(
                "the BMC's response has no PowerControl[0].PowerLimit; check redfish_url"
            ) from None
        if limit_exception not in _SAFE_LIMIT_EXCEPTIONS:
            raise UnsafePowerCapError(
                f"the BMC's LimitException is {limit_exception!s:.40}, which may power the node "
                "off when a cap cannot be met; set it to NoAction or LogEventOnly"
            )
        return PowerLimitState(_parse_limit_w(reported_w))

    def set_power_limit(self, node: str, limit_w: float) -> None:
        self._patch_limit(node, limit_w)

    def restore_power_limit(self, node: str, state: PowerLimitState) -> None:
        self._patch_limit(node, state.limit_w)

    def _patch_limit(self, node: str, limit_w: float | None) -> None:
        rounded_w = None if limit_w is None else round(limit_w)
        body = {"PowerControl": [{"PowerLimit": {"LimitInWatts": rounded_w}}]}
        response = self._send_request(
            "PATCH", node, body, allowed_status_codes=_ETAG_REQUIRED_STATUSES
        )
        if response.is_error:  # the ETag is missing or outdated
            self._etags[node] = self._send_request("GET", node).headers.get("ETag", "*")
            self._send_request("PATCH", node, body)

    def _send_request(
        self, method: str, node: str, body: Any = None, allowed_status_codes: Collection[int] = ()
    ) -> httpx.Response:
        """Send a request, and raise for an error status that is not in `allowed_status_codes`."""
        validate_hostname(node)
        url = fill_placeholders(self._url_template, node=node)
        headers = {"OData-Version": "4.0"}
        if body and node in self._etags:
            headers["If-Match"] = self._etags[node]
        try:
            response = self._client.request(method, url, json=body, headers=headers)
        except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
            redacted_url = _URL_CREDENTIALS_PATTERN.sub("", url)
            raise FlexhallError(
                f"redfish_url must give a valid http or https URL, got {redacted_url!r}"
            ) from error
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise FlexhallError(f"the BMC is unreachable: {cause}") from error
        if not (response.is_success or response.status_code in allowed_status_codes):
            raise FlexhallError(
                f"the BMC responded to {method} with {response.status_code} "
                f"{response.reason_phrase}"
            )
        if node in self._etags and "ETag" in response.headers:
            self._etags[node] = response.headers["ETag"]
        return response


def _parse_limit_w(reported_w: Any) -> float | None:
    if not reported_w:  # some BMCs report no limit as 0
        return None
    try:
        return float(reported_w)
    except (ValueError, TypeError):
        raise FlexhallError(
            f"the BMC's LimitInWatts must be a number or null, got {reported_w!r:.40}"
        ) from None


def _create_http_client() -> httpx.Client:
    username = os.environ.get("FLEXHALL_BMC_USERNAME")
    password = os.environ.get("FLEXHALL_BMC_PASSWORD", "")
    ca_path = os.environ.get("FLEXHALL_BMC_CA") or None
    try:
        ssl_context = ssl.create_default_context(cafile=ca_path)
    except OSError as error:
        raise InputError(f"cannot load FLEXHALL_BMC_CA={ca_path}: {error}") from error
    return httpx.Client(
        auth=(username, password) if username else None,
        verify=ssl_context,
        timeout=_TIMEOUT_S,
        limits=httpx.Limits(
            max_connections=None, max_keepalive_connections=_MAX_KEEPALIVE_CONNECTIONS
        ),
        trust_env=False,  # a proxy from the environment would see the password
    )
