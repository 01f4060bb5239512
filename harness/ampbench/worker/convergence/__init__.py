"""Trains a model an epoch at a time, for `converge`."""
