"""Bidding strategies, shared by `bid`, `backtest` and `serve`."""
