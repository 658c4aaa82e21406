"""Probabilistic surrogate models of an objective or a constraint."""
