"""Runs a plan: environments, worker processes, rounds and time limits."""
