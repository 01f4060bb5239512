"""What an inference engine implements and how it is stepped, and what a framework adds to export to one."""

from collections.abc import Callable, Collection
from itertools import cycle
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from ampbench.messages.timing import OwnPrecision
from ampbench.protocols.auditable import Array, Batch, Operator
from ampbench.protocols.framework import Facts
from ampbench.protocols.task import Health, Prepared, Stepper, Task
from ampbench.worker.data.nesting import outputs_are_finite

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


class Int8Writer(Protocol):
    """Writes one graph in int8, in any of the ways that it knows."""

    def settings(self) -> list[str]:
        """Names those ways. The first is the plain one."""

    def macs_by_layer(self) -> dict[str, int]:
        """Gives the layers that can be in int8, in the order in which they run."""

    def write(self, settings: str, kept: Collection[str], path: Path) -> None:
        """The layers that are `kept`, and all within them, stay in fp32."""


@runtime_checkable
class TunesInt8(EngineAdapter, Protocol):
    def quantiser(self, graph: Path, calibration: list[Inputs], folder: Path) -> Int8Writer: ...


@runtime_checkable
class Exporter(Protocol):
    def precision_of(self, task: Task) -> OwnPrecision: ...

    def export(self, stepper: Stepper, example: Batch, input_names: list[str], path: Path) -> None:
        """The graph takes the arrays among the batch's inputs, and gives those among the model's outputs."""


class EngineStepper:
    def __init__(self, engine: LoadedEngine, batches: list[Batch], weight_bytes: int) -> None:
        self._calls = cycle([(engine.bind(batch.kwargs), batch) for batch in batches])
        self._prepared = Prepared(warmup_steps=len(batches), weight_bytes=weight_bytes)
        self._engine, self._shape, self._tokens = engine, batches[0].sample_shape, 0
        self._last: Call | None = None

    def prepare(self) -> Prepared:
        return self._prepared

    def step(self) -> int:
        self._last, batch = next(self._calls)
        self._last.run()
        self._tokens += batch.tokens
        return batch.samples

    def synchronise(self) -> None:
        self._engine.synchronise()

    def check(self) -> Health:
        finite = outputs_are_finite(self._last.outputs() if self._last else [], lambda array: array)
        return Health(finite, input_shape=self._shape, tokens=self._tokens)
