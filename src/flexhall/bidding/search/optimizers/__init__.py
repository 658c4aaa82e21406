"""Optimizers that find the cheapest feasible bid on the training scenarios."""
