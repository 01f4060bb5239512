"""Device plugins: entry-point group `ampbench.devices`, named by the device kind."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from ampbench.protocols.collector import Readings
from ampbench.protocols.finding import Finding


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
    findings: tuple[Finding, ...] = ()  # for `doctor`, about the driver and each device
    unusable: tuple[Device, ...] = ()  # known of, but out of reach
    facts: Mapping[str, str] = field(default_factory=dict)  # of the driver


@dataclass(frozen=True)
class CudaBuild:
    toolkit: str | None  # its CUDA version; "" if unknown, and None if nothing says that it has CUDA
    library: Path | None = None  # that holds its kernels
    compiles_from: tuple[int, ...] = ()  # the lowest capability, if it compiles its kernels as it runs


@dataclass(frozen=True)
class Build:
    """An installed framework, as its files describe it."""

    framework: str
    title: str
    folder: Path
    packages: Mapping[str, str]
    cuda: CudaBuild | None


class Sensors(Protocol):
    def read(self, pids: frozenset[int]) -> Readings:
        """One sample. `pids` are the worker's processes."""

    def close(self) -> None: ...


class Vendor(Protocol):
    def discover(self) -> Discovery:
        """The usable devices, best first. Imports no framework."""

    def sensors(self, device: Device) -> Sensors | None: ...


@runtime_checkable
class Examiner(Protocol):
    """What a Vendor may add, so that `doctor` and a failed cell can name a fault."""

    def imagine(self, name: str) -> Discovery:
        """A device that is not installed, under `unusable`. Raises UsageError for an unknown name."""

    def judge(self, build: Build, card: Device | None, driver_facts: Mapping[str, str]) -> list[Finding]:
        """Whether the build suits the device and the driver."""

    def recognise(self, error: str) -> Finding | None:
        """The fault that an error's text points to."""
