"""Regulation signals and market prices."""
