"""Starts worker processes, talks to them, and sees that none outlives the harness."""
