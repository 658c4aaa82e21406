"""Published search methods that serve as baselines for CONDOR."""
