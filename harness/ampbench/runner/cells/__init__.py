"""Runs one cell for one round or audit: in one worker, in several, or as a process with a loop of its own."""
