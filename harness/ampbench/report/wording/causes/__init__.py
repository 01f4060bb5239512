"""Puts the causes of slowness into words, from the facts that their rules give."""
