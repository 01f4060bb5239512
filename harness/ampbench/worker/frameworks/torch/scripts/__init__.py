"""Finds the steps of an unmodified PyTorch script, and applies a precision to it from outside."""
