import equinox
import numpy as np
import pytest
from support.search_methods import make_search_problem

import flexhall
from flexhall.bidding.surrogate.layers import run_network
from flexhall.bidding.surrogate.network import build_network
from flexhall.bidding.surrogate.outputs import LATENESS_INDICES, MEASURED
from flexhall.bidding.surrogate.site_features import SiteFeatures, pad_points

# A point for W4, which has eight job types.
POINT = np.array([0.95, 0.3, 0, 0.3, -0.2, 0.1, 0, -0.4, 0.2, 0.1, -0.1])


@pytest.fixture(scope="module")
def features():
    return make_search_problem(flexhall.load_site("W4"), "aqa").features


def predict_point(features, point):
    return run_network(flexhall.load_model().weights, features, pad_points(point[None], features))


def test_run_network_is_equivariant_to_job_type_order(features):
    site = flexhall.load_site("W4")
    order = np.random.default_rng(0).permutation(len(site.job_types))
    shuffled_site = site.model_copy(update={"job_types": [site.job_types[i] for i in order]})
    indices = np.array([0, 1, 2, *(3 + order)])  # of both the coordinates and the constraints

    expected = predict_point(features, POINT)
    shuffled = predict_point(make_search_problem(shuffled_site, "aqa").features, POINT[indices])

    assert np.ptp(expected.log_shares[0, LATENESS_INDICES, MEASURED]) > 0.1
    assert shuffled.log_shares == pytest.approx(expected.log_shares[:, indices], abs=1e-4)
    assert shuffled.tracking_error == pytest.approx(expected.tracking_error, rel=1e-4)


def test_run_network_ignores_values_in_padding(features):
    rng = np.random.default_rng(0)
    padding_count = 24
    padded_fields = {}
    for name in SiteFeatures._fields[SiteFeatures._fields.index("type_features") :]:
        values = getattr(features, name)
        padding = rng.uniform(0.1, 1, (padding_count, *values.shape[1:]))
        if name in ("type_mask", "load_share"):
            padding[:] = 0
        padded_fields[name] = np.concatenate([values, padding])
    padded_point = np.append(POINT, rng.normal(size=padding_count))

    expected = predict_point(features, POINT)
    padded = predict_point(features._replace(**padded_fields), padded_point)

    assert padded.log_shares[:, : len(POINT)] == pytest.approx(expected.log_shares, abs=1e-4)
    assert padded.mean_power == pytest.approx(expected.mean_power, abs=1e-5)


def test_run_network_in_numpy_matches_equinox_network(features):
    network = equinox.filter_jit(build_network(flexhall.load_model().weights))

    jax_prediction = network(features, pad_points(POINT[None], features))

    for numpy_output, jax_output in zip(
        predict_point(features, POINT), jax_prediction, strict=True
    ):
        assert numpy_output == pytest.approx(np.asarray(jax_output), abs=1e-4)
