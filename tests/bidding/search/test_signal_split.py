import numpy as np
import pytest

from flexhall import Signal
from flexhall.bidding.search.signal_split import split_signal


@pytest.mark.parametrize("hours", [2, 16, 168, 1000])
def test_training_and_holdout_share_no_sample(hours):
    training, holdout = split_signal(Signal(np.linspace(-1, 1, hours * 60), 60))

    assert not set(training.values) & set(holdout.values)
    assert min(training.hours, holdout.hours) >= min(hours / 2, 48)
    assert holdout.hours <= 245
