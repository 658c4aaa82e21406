"""Job types, job logs and cluster states as arrays."""
