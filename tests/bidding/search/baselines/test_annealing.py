from support.search_methods import assert_validated_bid_generalizes


def test_annealing_bid_is_feasible_on_new_signal():
    assert_validated_bid_generalizes("anneal")
