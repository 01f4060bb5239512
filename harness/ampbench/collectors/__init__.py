"""Collectors sample a device and a worker's process tree from outside the worker."""
