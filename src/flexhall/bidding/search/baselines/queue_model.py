"""The large-deviations model of each job type's queue in AQA (Zhang et al. 2021).

The number of busy nodes is Gaussian with mean mu and standard deviation sigma. A job type receives
the share w of them, and its jobs arrive at rate lambda and take b node-seconds. With tau the
signal's correlation time, the exponent theta solves

    lambda (exp(b theta) - 1) = mu w theta - tau sigma^2 w^2 theta^2 / 2.

The common value of the two sides is the decay rate. The late share is alpha exp(-decay_rate x),
where x = Q Tmin is the job type's slack.
"""

import numpy as np
from scipy.special import exprel

from flexhall.bidding.workload.job_types import Workload
from flexhall.utils.arrays import FloatArray

_MAX_EXPONENT = 50  # of |b theta|
_BISECTION_ITERATION_COUNT = 60
_FINITE_DIFFERENCE_STEP = 1e-5  # in b theta


def compute_decay_rate_jacobian(
    workload: Workload,
    *,
    level_kw: float,
    reserve_kw: float,
    weights: FloatArray,
    signal_std: float,
    correlation_time_s: float,
) -> FloatArray:
    """Differentiate each job type's decay rate, by the implicit function theorem.

    `level_kw` is the mean target power above idle, and `correlation_time_s` is tau.

    Returns:
        Shape (type_count, 2 + type_count). The columns are the derivatives with respect to
        `level_kw`, `reserve_kw` and each of `weights`.
    """
    above_idle_kw = (workload.max_power_w - workload.idle_power_w) / 1e3
    mean_node_kw = weights @ above_idle_kw
    service_mean = level_kw / mean_node_kw * weights  # mu w
    service_std = signal_std * reserve_kw / mean_node_kw * weights  # sigma w
    service_variance = correlation_time_s * service_std**2
    job_size = workload.node_seconds  # b
    offered_load = np.maximum(workload.jobs_per_s, 1e-12) * job_size  # lambda b

    # Divided by theta, the equation has a single root, which is negative for an unstable queue.
    def compute_residual(theta: FloatArray) -> FloatArray:
        return offered_load * exprel(job_size * theta) - service_mean + service_variance * theta / 2

    lower = -_MAX_EXPONENT / job_size
    upper = _MAX_EXPONENT / job_size
    for _ in range(_BISECTION_ITERATION_COUNT):
        theta = (lower + upper) / 2
        is_above_root = compute_residual(theta) > 0
        lower = np.where(is_above_root, lower, theta)
        upper = np.where(is_above_root, theta, upper)

    step = _FINITE_DIFFERENCE_STEP / job_size
    residual_change = compute_residual(theta + step) - compute_residual(theta - step)
    theta_per_residual = -2 * step / residual_change
    rate_per_theta = offered_load * np.exp(job_size * theta)

    # The derivatives of log(mu w) with respect to each weight, which equal those of log(sigma w).
    log_service_jacobian = np.eye(len(weights)) / weights - above_idle_kw / mean_node_kw
    residual_jacobian = np.column_stack(
        [
            -service_mean / level_kw,
            service_variance * theta / reserve_kw,
            (service_variance * theta - service_mean)[:, None] * log_service_jacobian,
        ]
    )
    return (rate_per_theta * theta_per_residual)[:, None] * residual_jacobian
