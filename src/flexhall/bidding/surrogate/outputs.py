"""The layout and the scale of the network's outputs. Arrays may be NumPy or JAX arrays."""

from typing import NamedTuple

from flexhall.bidding.surrogate.site_features import Array, SiteFeatures

# Indices on the constraint axis, in the order of `CandidateEvaluation.constraint_ratios`.
TRACKING_INDEX = 0
SITE_CONSTRAINT_COUNT = 3  # tracking, backlog and time limits
LATENESS_INDICES = slice(SITE_CONSTRAINT_COUNT, None)  # one for each job type

# Indices on the last axis of `Prediction.log_shares`.
MEASURED = 0
UPPER_BOUND = 1

# The network predicts log(share + SHARE_OFFSET), which resolves 5% from 10% about as well as 50%
# from 100%.
SHARE_OFFSET = 0.02
# The backlog and time-limit constraints are not shares. Their ratios are multiplied by this limit,
# which equals the limit on the tracking miss share.
NOMINAL_SHARE_LIMIT = 0.1

_MAX_LOG_SHARE = 3


class Prediction(NamedTuple):
    """The outputs for B bids and T padded job types. Power is in the unit of the level."""

    mean_power: Array  # above idle, shape (B,)
    tracking_error: Array  # mean absolute deviation from the target, shape (B,)
    # log(share + SHARE_OFFSET), shape (B, SITE_CONSTRAINT_COUNT + T, 2). The last axis holds each
    # constraint's MEASURED share and its UPPER_BOUND.
    log_shares: Array
    log_share_mae: Array  # expected absolute error of `log_shares`, with the same shape


def compute_share_limits(features: SiteFeatures) -> Array:
    """Return the limit of each constraint, shape (`SITE_CONSTRAINT_COUNT` + T,).

    The network cannot distinguish a very small share from 0, so smaller limits are raised.
    """
    xp = features.type_mask.__array_namespace__()
    site_limits = xp.full(
        SITE_CONSTRAINT_COUNT, NOMINAL_SHARE_LIMIT, dtype=features.type_mask.dtype
    )
    return xp.concat([site_limits, xp.maximum(features.max_late_share, SHARE_OFFSET / 2)])


def compute_constraint_ratios(log_shares: Array, features: SiteFeatures) -> Array:
    """Return each share over its limit, and 0 for padding. The last axis is the constraint."""
    xp = log_shares.__array_namespace__()
    mask = xp.concat([xp.ones(SITE_CONSTRAINT_COUNT, dtype=log_shares.dtype), features.type_mask])
    shares = xp.exp(xp.minimum(log_shares, _MAX_LOG_SHARE)) - SHARE_OFFSET
    return mask * shares / compute_share_limits(features)


def compute_expected_ratios(prediction: Prediction, features: SiteFeatures) -> Array:
    """Return the expected value of each constraint's upper bound, over its limit.

    The network predicts a logarithm, so the log of the mean is higher by about the squared error.
    This margin keeps a search away from bids that look feasible only because the network is
    uncertain about them.
    """
    log_means = prediction.log_shares + prediction.log_share_mae**2
    return compute_constraint_ratios(log_means[..., UPPER_BOUND], features)
