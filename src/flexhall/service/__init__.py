"""`flexhall serve`: store sensor readings, and publish cooling advice and bids."""
