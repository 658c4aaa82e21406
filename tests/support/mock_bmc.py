"""A mock of several BMCs on one loopback port. It serves DMTF's Redfish Power resource."""

import json
import threading
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockBmc(ThreadingHTTPServer):
    """Each node is at /NODE/redfish/v1/Chassis/1/Power, and requires its ETag for a PATCH.

    Attributes:
        limits_w: `LimitInWatts` by node.
        limit_exceptions: `LimitException` by node; by default LogEventOnly.
        patches: The (node, limit) of each successful PATCH.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _PowerResourceHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/{{node}}/redfish/v1/Chassis/1/Power"
        self.limits_w = {}
        self.limit_exceptions = {}
        self.patches = []

    def list_caps_w(self):
        return sorted(limit_w for limit_w in list(self.limits_w.values()) if limit_w)


class _PowerResourceHandler(BaseHTTPRequestHandler):
    @property
    def _node(self):
        return self.path.split("/")[1]

    @property
    def _etag(self):
        return f'W/"{self.server.limits_w.get(self._node)}"'

    def do_GET(self):
        power_control = {
            "@odata.id": f"{self.path}#/PowerControl/0",
            "MemberId": "0",
            "PowerLimit": {
                "LimitInWatts": self.server.limits_w.get(self._node),
                "LimitException": self.server.limit_exceptions.get(self._node, "LogEventOnly"),
                "CorrectionInMs": 1000,
            },
        }
        resource = {
            "@odata.type": "#Power.v1_7_1.Power",
            "@odata.id": self.path,
            "Id": "Power",
            "Name": "Power",
            "PowerControl": [power_control],
        }
        self._send_json(HTTPStatus.OK, resource)

    def do_PATCH(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        limit_w = body["PowerControl"][0]["PowerLimit"]["LimitInWatts"]
        if not self.headers["If-Match"]:
            self._send_json(HTTPStatus.PRECONDITION_REQUIRED)
        elif self.headers["If-Match"] != self._etag:
            self._send_json(HTTPStatus.PRECONDITION_FAILED)
        elif body != {"PowerControl": [{"PowerLimit": {"LimitInWatts": limit_w}}]}:
            self._send_json(HTTPStatus.BAD_REQUEST)
        else:
            self.server.limits_w[self._node] = limit_w
            self.server.patches.append((self._node, limit_w))
            self._send_json(HTTPStatus.NO_CONTENT)

    def log_message(self, *_):
        pass

    def _send_json(self, status, body=None):
        content = json.dumps(body).encode() if body else b""
        self.send_response(status)
        self.send_header("ETag", self._etag)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


@contextmanager
def start_mock_bmc():
    with MockBmc() as bmc:
        threading.Thread(target=bmc.serve_forever, kwargs={"poll_interval": 0.05}).start()
        try:
            yield bmc
        finally:
            bmc.shutdown()
