"""Watches, holds and changes single PyTorch operators, below autocast."""
