"""Device plugins: entry-point group `ampbench.devices`, named by the device kind."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from ampbench.protocols.collector import Readings


@dataclass(frozen=True)
class Device:
    id: str  # as typed after --device
    kind: str
    name: str
    accelerator: bool
    memory_bytes: int
    formats: Mapping[str, str | None]  # None if the format runs, else the reason that it does not
    uuid: str | None = None
    facts: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)  # show a worker this device alone
    caveats: Mapping[str, str] = field(default_factory=dict)  # by format: why it may be slow
    sensor_lag_seconds: float = 0.0  # how far back its sensors average

    def cannot_run(self, number_format: str) -> str | None:
        return self.formats.get(number_format, f"{self.name} has no {number_format} arithmetic.")


@dataclass(frozen=True)
class Discovery:
    devices: tuple[Device, ...] = ()
    reason: str = ""  # why there is none


class Sensors(Protocol):
    def read(self, pids: frozenset[int]) -> Readings:
        """One sample. `pids` are the worker's processes."""

    def close(self) -> None: ...


class Vendor(Protocol):
    def discover(self) -> Discovery:
        """The usable devices, best first. Imports no framework."""

    def sensors(self, device: Device) -> Sensors | None: ...
