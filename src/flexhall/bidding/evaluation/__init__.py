"""The metrics of a run, and the named constraints that decide whether it is feasible."""
