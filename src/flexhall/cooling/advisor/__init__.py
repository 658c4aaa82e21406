"""The site-specific half of the optimizer: its data, its regions and its decision rules."""
