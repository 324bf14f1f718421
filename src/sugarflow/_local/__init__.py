"""Runs on this machine, and the store that keeps them."""
