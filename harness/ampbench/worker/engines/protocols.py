"""What an inference engine's adapter implements, and what a framework adds to export its models."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from ampbench.messages.serving import Arrival
from ampbench.protocols.auditable import Array, Batch, Operator
from ampbench.protocols.framework import Facts
from ampbench.protocols.task import Stepper, Task

Inputs = dict[str, Array]  # by the graph's names


class Call(NamedTuple):
    """An engine with one batch's inputs and outputs in place on the device."""

    run: Callable[[], object]
    outputs: Callable[[], list[Array]]  # of the last run, on the host


class Execution(NamedTuple):
    operators: list[Operator]
    fallback_macs: int = 0  # that ran on the CPU in place of the device


class LoadedEngine(Protocol):
    def bind(self, inputs: Inputs) -> Call: ...

    def synchronise(self) -> None: ...

    def execution(self, inputs: Inputs) -> Execution:
        """Reads the engine's own record of what it ran, and never what it was asked for."""


@runtime_checkable
class EngineAdapter(Protocol):
    def identity(self) -> Facts:
        """Gives all beside the graph and its data that decides what `convert` and `build` make."""

    def convert(self, graph: Path, calibration: list[Inputs], converted: Path) -> None:
        """Writes the fp32 graph in the cell's precision."""

    def build(self, graph: Path, folder: Path) -> None:
        """Leaves in the folder whatever `load` needs beside the graph."""

    def load(self, graph: Path, folder: Path) -> LoadedEngine: ...


@runtime_checkable
class Exporter(Protocol):
    def precision_of(self, task: Task) -> Arrival: ...

    def export(self, stepper: Stepper, example: Batch, input_names: list[str], path: Path) -> None:
        """The graph takes the arrays among the batch's inputs, and gives those among the model's outputs."""
