"""Build a surrogate: sample the simulator, train the network, and evaluate it."""
