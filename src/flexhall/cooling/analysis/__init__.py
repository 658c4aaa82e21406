"""Model accuracy, setpoint effects, status and measured savings."""
