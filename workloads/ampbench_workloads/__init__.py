"""The built-in workloads: one folder a family, with its description and then one file a framework."""
