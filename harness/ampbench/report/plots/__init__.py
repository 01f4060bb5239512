"""The plots that any study may have."""
