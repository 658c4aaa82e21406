"""Reports of bids, simulations, backtests, site imports and surrogate models."""
