"""A graph with its batches and the baseline's results, as one worker leaves it for the engines' workers."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ampbench.protocols.auditable import Array, Batch
from ampbench.worker.audit.distance import Distance
from ampbench.worker.audit.observation import Observation, Recorder
from ampbench.worker.data.nesting import arrays_in, members
from ampbench.worker.engines.protocols import Inputs

GRAPH_FILE = "model.onnx"


@dataclass
class Exported:
    timed: list[Batch]  # each has only `kwargs`, by the graph's names
    seconds: float | None = None
    came_as: str = "fp32"
    parameters: int | None = None
    notes: list[str] = field(default_factory=list)

    def write(self, folder: Path, evidence: "Evidence") -> None:
        for each in (self, evidence):
            (folder / type(each).__name__).write_bytes(pickle.dumps(each))

    @classmethod
    def read(cls, folder: Path) -> "Exported":
        return pickle.loads((folder / cls.__name__).read_bytes())  # type: ignore[no-any-return]


@dataclass
class Evidence:
    """Kept apart, so that a worker that is timed does not hold it."""

    calibration: list[Inputs]
    judged: list[Batch]
    seen: list[Observation] = field(default_factory=list)
    sensitivity: dict[int, Distance] = field(default_factory=dict)  # by the bits of a format
    fields: list[str] | None = None  # that each output came from, if the model's outputs have names
    overlaps: bool = False  # the same batch calibrates and is judged
    metric: float | None = None

    @classmethod
    def read(cls, folder: Path) -> "Evidence":
        return pickle.loads((folder / cls.__name__).read_bytes())  # type: ignore[no-any-return]

    def observe(self, outputs: list[Array], batch: Batch) -> Observation:
        recorder, floats = (
            Recorder(lambda array: array, 1.0, True),
            [each for each in outputs if each.dtype.kind == "f"],
        )
        for output in [each for each in floats if each.ndim] or floats:
            recorder.output(output)
        named = self.fields and {
            f"{name} {number}": outputs[number] for number, name in enumerate(self.fields)
        }
        recorder.prediction(named or outputs, batch.targets)
        return recorder.seen


def fields_of(outputs: Any) -> list[str] | None:
    """A list of dicts, such as a detector's, has no scores to find by name."""
    inside = members(outputs)
    if inside is None or (isinstance(outputs, (tuple, list)) and members(outputs[0]) is None):
        return None
    return [str(name) for name, item in inside.items() for _ in arrays_in(item)]
