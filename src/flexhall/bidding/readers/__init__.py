"""Read regulation signals, prices, job logs and cluster states from users' files."""
