"""Factories, reference implementations and test servers."""
