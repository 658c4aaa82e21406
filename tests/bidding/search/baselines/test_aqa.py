import pytest
from support.search_methods import assert_validated_bid_generalizes

import flexhall


def test_aqa_bid_is_feasible_on_new_signal():
    assert_validated_bid_generalizes("aqa")


def test_aqa_rejects_policy_without_weights():
    with pytest.raises(flexhall.InputError, match="choose policy 'aqa' or 'priority'"):
        flexhall.bid(flexhall.load_site("W6"), method="aqa", policy="deadline")
