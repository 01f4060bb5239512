"""Collector plugins: entry-point group `ampbench.collectors`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from ampbench.protocols.device import Device


@dataclass(frozen=True)
class Missing:
    """A reading that cannot be had. It is stored as null with this reason, never as 0."""

    reason: str


Reading = float | str | Missing | None  # None: not this time, as for the first sample of a rate
Readings = dict[str, Reading]


class Collector(Protocol):
    """Samples one worker from the harness's process, a few times a second while it is timed."""

    def __init__(self, device: "Device") -> None: ...

    def read(self, pids: frozenset[int]) -> Readings:
        """One sample. `pids` are the worker and its descendants."""

    def close(self) -> None: ...
