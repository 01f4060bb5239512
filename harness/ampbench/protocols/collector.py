"""Collector plugins: entry-point group `ampbench.collectors`."""

from typing import Protocol

from ampbench.protocols.device import Device, Missing, Reading, Readings, Sensors

__all__ = ["Collector", "Missing", "Reading", "Readings"]


class Collector(Sensors, Protocol):
    """Samples one worker from the harness's process, a few times a second while it is timed."""

    def __init__(self, device: Device) -> None: ...
