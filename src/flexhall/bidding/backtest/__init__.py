"""Bid block by block on a past signal, knowing only what preceded each bid, and settle."""
