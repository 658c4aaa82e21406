"""The cluster simulator and the runtime policies that it runs."""
