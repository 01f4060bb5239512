"""Untimed steps that measure what ran and how far its numbers are from the baseline's.

They only measure. `ampbench.analysis` judges, so a stored run can be judged again.
"""
