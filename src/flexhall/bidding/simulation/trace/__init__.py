"""The trace format: per-tick power and per-job times of one run."""
