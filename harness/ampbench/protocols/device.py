"""Device plugins: entry-point group `ampbench.devices`, named by the device kind."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from ampbench.protocols.finding import Finding

COLLECTIVES = {"cpu": "gloo", "cuda": "nccl"}


@dataclass(frozen=True)
class Binding:
    """How one framework reaches a device."""

    name: str  # the framework's own for this kind of device, as in torch.device("mlu")
    module: str | None = None  # that adds the device to the framework; a worker imports it first
    collectives: str | None = None  # the backend for --ranks, such as "nccl"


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
    # These show a worker this device alone; see `showing`.
    variables: Mapping[str, str] = field(default_factory=dict)
    caveats: Mapping[str, str] = field(default_factory=dict)  # by format: why it may be slow
    sensor_lag_seconds: float = 0.0  # how far back its sensors average
    # By framework; one that is left out is unsupported. None: every framework knows it by its kind.
    bindings: Mapping[str, Binding] | None = None
    # The host's CPU does its arithmetic. It gets small sizes, is never chosen unasked, and reports say so.
    emulated: bool = False
    native_formats: Sequence[str] = ()  # of a CPU: the 16-bit formats that it has instructions for

    def __post_init__(self) -> None:
        object.__setattr__(self, "native_formats", tuple(self.native_formats))  # JSON gives a list back

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Device":
        device = cls(**stored)
        if device.bindings is None:
            return device
        return replace(device, bindings={name: Binding(**way) for name, way in stored["bindings"].items()})

    @property
    def on_host(self) -> bool:
        return self.emulated or not self.accelerator

    def binding(self, framework: str) -> Binding | None:
        if self.bindings is None:
            return Binding(self.kind, collectives=COLLECTIVES.get(self.kind))
        return self.bindings.get(framework)

    def cannot_run(self, number_format: str) -> str | None:
        return self.formats.get(number_format, f"{self.name} has no {number_format} arithmetic.")


def showing(devices: Iterable[Device]) -> dict[str, str]:
    """The variables that show a worker these devices in this order: differing values, joined by commas."""
    values: dict[str, dict[str, None]] = {}
    for device in devices:
        for name, value in device.variables.items():
            values.setdefault(name, {})[value] = None
    return {name: ",".join(distinct) for name, distinct in values.items()}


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


@dataclass(frozen=True)
class Missing:
    """A reading that cannot be had. It is stored as null with this reason, never as 0."""

    reason: str


Reading = float | str | Missing | None  # None: not this time, as for the first sample of a rate
Readings = dict[str, Reading]


class Sensors(Protocol):
    def read(self, pids: frozenset[int]) -> Readings:
        """One sample. `pids` are the worker and its descendants."""

    def close(self) -> None: ...


class Vendor(Protocol):
    def discover(self) -> Discovery:
        """The usable devices, best first. Imports no framework."""

    def sensors(self, device: Device) -> Sensors | None: ...


@runtime_checkable
class Examiner(Protocol):
    """A Vendor may add this, so that `doctor` and a failed cell can name a fault."""

    def imagine(self, name: str) -> Discovery:
        """A device that is not installed, under `unusable`. Raises UsageError for an unknown name."""

    def judge(self, build: Build, card: Device | None, driver_facts: Mapping[str, str]) -> list[Finding]:
        """Says whether the build suits the device and the driver."""

    def recognise(self, error: str) -> Finding | None:
        """The fault that an error's text points to."""
