"""Devices: one file a vendor, for discovery, abilities and sensor readings."""
