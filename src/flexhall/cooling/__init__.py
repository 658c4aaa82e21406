"""Safe cooling setpoint advice, learned from a plant's sensor log and from trials."""
