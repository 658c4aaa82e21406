"""A neural surrogate of the simulator, after CONDOR (Clark et al. 2024)."""
