"""Which source goes with an op."""
