"""Pure functions over a stored run's tables."""
