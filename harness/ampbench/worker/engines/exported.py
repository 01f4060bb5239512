"""A graph with its batches and the baseline's results, as one worker leaves it for the engines' workers."""

import pickle
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ampbench.protocols.auditable import Array, Batch
from ampbench.worker.audit.observation import Observation, Recorder
from ampbench.worker.audit.recording import Recording
from ampbench.worker.data.nesting import arrays_in, members

GRAPH_FILE, DESCRIPTION_FILE = "model.onnx", "description.pickle"
RECORDING_FILE, CALIBRATION_FILE = "recording.pickle", "calibration.pickle"


@dataclass
class Exported:
    """The recording and the calibration data have files of their own, so that no timed worker holds them."""

    timed: list[Batch]  # each has only `kwargs`, by the graph's names
    overlaps: bool  # the same batch calibrates and is judged
    seconds: float | None = None
    came_as: str = "fp32"
    parameters: int | None = None
    notes: list[str] = field(default_factory=list)
    output_names: list[str] | None = None  # if the model's outputs have any

    def write(self, folder: Path, recording: Recording, calibration: list[Batch]) -> None:
        (folder / DESCRIPTION_FILE).write_bytes(pickle.dumps(self))
        (folder / CALIBRATION_FILE).write_bytes(pickle.dumps([batch.kwargs for batch in calibration]))
        recording.write(folder / RECORDING_FILE)

    @staticmethod
    def read(folder: Path) -> "Exported":
        return pickle.loads((folder / DESCRIPTION_FILE).read_bytes())  # type: ignore[no-any-return]

    def record(self, batches: list[Batch], outputs: Iterable[list[Array]]) -> Recording:
        """There may be outputs for only the first batches."""
        return Recording(dict(enumerate(map(self._observe, outputs, batches))), batches=batches)

    def _observe(self, outputs: list[Array], batch: Batch) -> Observation:
        recorder = Recorder(lambda array: array, 1.0, with_predictions=True)
        floats = [output for output in outputs if output.dtype.kind == "f"]
        for output in [output for output in floats if output.ndim] or floats:
            recorder.output(output)
        named = {f"{name} {number}": outputs[number] for number, name in enumerate(self.output_names or ())}
        recorder.prediction(named or outputs, batch.targets)
        return recorder.seen


def names_of(outputs: Any) -> list[str] | None:
    """A list of dicts, such as a detector's, has no scores to find by name."""
    inside = members(outputs)
    if inside is None or (isinstance(outputs, (tuple, list)) and members(outputs[0]) is None):
        return None
    return [str(name) for name, item in inside.items() for _ in arrays_in(item)]
