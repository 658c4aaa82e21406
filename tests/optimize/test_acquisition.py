import jax
import numpy as np
import pytest

from flexhall.optimize.acquisition import compute_log_expected_improvement


@pytest.fixture
def improvement(botorch):
    return botorch["mean"] - botorch["bests"][:, None]


@pytest.fixture
def sd(botorch):
    return np.sqrt(np.diag(botorch["covariance"]))


def test_log_expected_improvement_matches_botorch_far_into_tail(botorch, improvement, sd):
    assert botorch["log_ei"].min() < -500
    actual = jax.jit(compute_log_expected_improvement)(improvement, sd)
    np.testing.assert_allclose(actual, botorch["log_ei"], rtol=1e-7)


def test_log_expected_improvement_gradient_is_positive_far_into_tail(improvement, sd):
    def compute_total(improvement):
        return compute_log_expected_improvement(improvement, sd).sum()

    assert (jax.jit(jax.grad(compute_total))(improvement) > 0).all()
