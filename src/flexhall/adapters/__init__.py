"""All network and subprocess I/O: `protocols` defines it, and `factory` creates the adapters."""
