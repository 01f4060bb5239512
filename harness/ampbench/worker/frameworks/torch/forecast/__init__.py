"""Traces a step for a forecast: its operators as a card would run them, and the memory that it holds."""
