import pytest
from support.mock_bmc import start_mock_bmc

from flexhall.adapters.protocols import PowerLimitState, UnsafePowerCapError
from flexhall.adapters.redfish import RedfishActuator
from flexhall.errors import FlexhallError


@pytest.fixture(scope="module")
def bmc():
    with start_mock_bmc() as mock_bmc:
        yield mock_bmc


@pytest.fixture(scope="module")
def actuator(bmc):
    return RedfishActuator(bmc.url)


@pytest.mark.parametrize(("reported_w", "expected_w"), [(280, 280), (None, None), (0, None)])
def test_get_power_limit_treats_zero_as_no_limit(bmc, actuator, reported_w, expected_w):
    bmc.limits_w["n1"] = reported_w
    assert actuator.get_power_limit("n1") == PowerLimitState(expected_w)


def test_get_power_limit_rejects_a_bmc_that_powers_off(bmc, actuator):
    bmc.limit_exceptions["n2"] = "HardPowerOff"
    with pytest.raises(UnsafePowerCapError, match="HardPowerOff"):
        actuator.get_power_limit("n2")


def test_get_power_limit_names_non_numeric_limit(bmc, actuator):
    bmc.limits_w["n5"] = "N/A"
    with pytest.raises(FlexhallError, match="LimitInWatts must be a number or null, got 'N/A'"):
        actuator.get_power_limit("n5")


@pytest.mark.parametrize(
    ("url_template", "expected_url"),
    [
        pytest.param("http://127.0.0.1:port/{node}", "http://127.0.0.1:port/n1", id="invalid_port"),
        pytest.param("/{node}/Power", "/n1/Power", id="no_scheme"),
        pytest.param(
            "http://admin:secret@127.0.0.1:port/{node}", "http://127.0.0.1:port/n1", id="password"
        ),
    ],
)
def test_get_power_limit_names_invalid_url_without_credentials(url_template, expected_url):
    with pytest.raises(FlexhallError, match=f"redfish_url must .* got '{expected_url}'"):
        RedfishActuator(url_template).get_power_limit("n1")


def test_set_power_limit_refreshes_an_outdated_etag(bmc, actuator):
    actuator.set_power_limit("n3", 300)
    bmc.limits_w["n3"] = 210  # by an administrator, which changes the ETag
    actuator.set_power_limit("n3", 200.4)
    assert bmc.limits_w["n3"] == 200


@pytest.mark.parametrize("original_w", [280, None])
def test_restore_power_limit_writes_the_original_limit(bmc, actuator, original_w):
    actuator.set_power_limit("n4", 200)
    actuator.restore_power_limit("n4", PowerLimitState(original_w))
    assert bmc.limits_w["n4"] == original_w
