"""Demand response: what to offer the grid, and how to run jobs so that the offer holds."""
