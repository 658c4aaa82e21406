"""The cooling database, the repository over it, and its export."""
