import numpy as np
import pytest
from scipy.optimize import brentq

import flexhall
from flexhall.bidding.search.baselines.queue_model import compute_decay_rate_jacobian
from flexhall.bidding.workload.job_types import build_workload

SIGNAL_STD = 0.6
CORRELATION_TIME_S = 200


def solve_decay_rates(workload, variables):
    """Solve the published equation by Brent's method, at (level_kw, reserve_kw, *weights)."""
    level_kw, reserve_kw, *weights = variables
    mean_node_kw = weights @ (workload.max_power_w - workload.idle_power_w) / 1e3
    mu = level_kw / mean_node_kw
    sigma = SIGNAL_STD * reserve_kw / mean_node_kw

    def solve_job_type(arrival_rate, job_size, weight):
        def compute_residual(theta):
            service = mu * weight * theta - CORRELATION_TIME_S * (sigma * weight * theta) ** 2 / 2
            return (arrival_rate * np.expm1(job_size * theta) - service) / theta

        root = brentq(compute_residual, -5 / job_size, 4 / job_size, xtol=1e-18)
        return arrival_rate * np.expm1(job_size * root)

    return np.array(list(map(solve_job_type, workload.jobs_per_s, workload.node_seconds, weights)))


@pytest.mark.parametrize("level_kw", [95, 70], ids=["stable", "overloaded"])
def test_decay_rate_jacobian_matches_finite_differences(level_kw):
    workload = build_workload(flexhall.load_site("W6"))
    reserve_kw = 30
    weights = np.array([0.45, 0.55])
    variables = np.array([level_kw, reserve_kw, *weights])
    step_size = 1e-5
    differences = [
        solve_decay_rates(workload, variables + step)
        - solve_decay_rates(workload, variables - step)
        for step in step_size * np.eye(len(variables))
    ]

    jacobian = compute_decay_rate_jacobian(
        workload,
        level_kw=level_kw,
        reserve_kw=reserve_kw,
        weights=weights,
        signal_std=SIGNAL_STD,
        correlation_time_s=CORRELATION_TIME_S,
    )

    assert jacobian == pytest.approx(np.transpose(differences) / (2 * step_size), rel=1e-3)
