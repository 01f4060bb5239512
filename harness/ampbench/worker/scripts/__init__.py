"""Runs a user's unmodified script in a worker, a given number of steps at a time."""
