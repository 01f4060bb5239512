"""Framework plugins: entry-point group `ampbench.frameworks`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from ampbench.protocols.precision import Precision
from ampbench.protocols.task import Stepper, Task

Facts = dict[str, str]
Variables = Mapping[str, str | None]  # None removes a variable


@dataclass(frozen=True)
class Setting:
    """One cell, as its worker sees it."""

    device_kind: str  # "cpu", "cuda", ...; the worker is shown only its own device
    device_uuid: str | None
    mode: str
    precision: str
    format: str
    seed: int


@dataclass(frozen=True)
class Framework:
    """The description of a framework. The module that holds it must not import the framework."""

    title: str
    module: str  # its import name
    adapter: str  # "module:class" of its Adapter
    precisions: tuple[Precision, ...]  # the first is the baseline
    variables: Callable[[Setting], Variables]  # set before a worker starts


class Adapter(Protocol):
    """Runs in the worker. Importing its module must leave the device alone."""

    def __init__(self, setting: Setting) -> None:
        """Set the precision and the seed, before the workload is built. May raise Unsupported."""

    @staticmethod
    def describe_build() -> Facts:
        """The framework's version, under "version", and whatever else tells two builds apart."""

    def settings(self) -> Facts:
        """The flags and thread counts in force, as read back from the framework."""

    def stepper(self, task: Task) -> Stepper: ...

    def reset_memory_peaks(self) -> None: ...

    def memory_peaks(self) -> dict[str, int]:
        """Whichever of `allocator_peak_bytes` and `allocator_pool_bytes` the framework can tell."""

    @staticmethod
    def is_out_of_memory(error: BaseException) -> bool: ...
