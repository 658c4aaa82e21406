"""Runtime policies, which start jobs and set power caps on each tick."""
