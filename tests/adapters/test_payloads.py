import pytest

from flexhall.adapters.payloads import parse_payload


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        pytest.param(b" 21.5\n", [("fan", "21.5", None)], id="bare"),
        pytest.param(b'"on"', [("fan", "on", None)], id="quoted"),
        pytest.param(b'{"value": 1, "time": 5}', [("fan", 1, 5)], id="value_and_time"),
        pytest.param(b'{"a": 1, "ts": 5, "b": 2}', [("a", 1, 5), ("b", 2, 5)], id="two_points"),
    ],
)
def test_parse_payload_supports_each_format(payload, expected):
    assert parse_payload("fan", payload) == expected
