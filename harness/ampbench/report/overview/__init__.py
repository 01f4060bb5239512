"""The report of several runs, or of one with too many comparisons to draw each."""
