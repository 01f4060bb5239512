"""Procedures built on the plan, the runner and the analysis; one file a study."""
