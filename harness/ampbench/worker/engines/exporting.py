"""The baseline's worker exports its model, with its batches and results, and runs the user's metric."""

import importlib.util
import pickle
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any

import numpy as np

from ampbench.errors import Unsupported
from ampbench.messages.timing import OwnPrecision, TaskMetric
from ampbench.protocols.auditable import Array, Assessable, Batch
from ampbench.protocols.task import Task
from ampbench.worker.audit.commands import split_batches
from ampbench.worker.audit.distance import Distance
from ampbench.worker.audit.evaluation import BATCHES, rounded_inputs, rounded_weights
from ampbench.worker.audit.observation import Observation, Recorder
from ampbench.worker.audit.recording import Recording
from ampbench.worker.audit.splitting import ENOUGH_SAMPLES, distinct_inputs
from ampbench.worker.data.feed import HELD_BATCHES, shapes_of
from ampbench.worker.data.nesting import arrays_in, converted, is_array, map_arrays, members
from ampbench.worker.engines.protocols import Exporter
from ampbench.worker.metric import metric_of, targets_of
from ampbench.worker.session import Session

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
    samples: int = ENOUGH_SAMPLES  # that were asked of the data
    pictures: int | None = None  # in the folder that the data came from

    def write(self, folder: Path, recording: Recording, calibration: list[Batch]) -> None:
        (folder / DESCRIPTION_FILE).write_bytes(pickle.dumps(self))
        (folder / CALIBRATION_FILE).write_bytes(pickle.dumps(calibration))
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


def input_names(example: Batch) -> list[str]:
    """An array that the model takes by keyword keeps that name. Others are numbered."""
    given = [*(("", value) for value in example.args), *example.kwargs.items()]
    names = [name if is_array(value) else "" for name, value in given for _ in arrays_in(value)]
    return [name if re.fullmatch(r"(?!input_\d)\w+", name) else f"input_{n}" for n, name in enumerate(names)]


def survey_model(session: Session) -> OwnPrecision:
    adapter, built = session.adapter, session.builder.build(session.builder.batch_size)
    if isinstance(adapter, Exporter) and isinstance(built, Task):
        return adapter.precision_of(built)
    return OwnPrecision()


def missing_modules(session: Session, names: list[str]) -> list[str]:
    return [name for name in names if not importlib.util.find_spec(name)]


class Export:
    """The baseline's model, with the batches that its graph can take."""

    def __init__(self, session: Session, train_first: bool, samples: int) -> None:
        self.auditable, self.task, self.weights, _ = session.builder.open(train_first)
        self.auditable.load(self.weights)
        self.example = self.auditable.next_batch()
        parts = split_batches(self.auditable, self.example, session.builder, samples)
        self.pictures = session.builder.pictures
        self.calibration, judged = (
            [batch for batch in part if shapes_of(batch) == shapes_of(self.example)] for part in parts[:2]
        )
        self.judged, self.overlaps = judged or self.calibration, parts.overlaps or not judged
        self.left_out = sum(map(len, parts[:2])) - len(self.calibration) - len(judged)
        self.input_names = input_names(self.example)

    def flattened(self, batch: Batch) -> Batch:
        arrays = (np.array(array, order="C") for array in arrays_in(batch[:2]))
        targets = arrays_in(targets_of(self.task, batch, labels_only=True))
        inputs = dict(zip(self.input_names, arrays, strict=True))
        return batch._replace(args=(), kwargs=inputs, targets=targets)

    def outputs(self, batch: Batch) -> Any:
        assert isinstance(self.auditable, Assessable)
        return self.auditable.assess(converted(self.auditable.place, batch)).outputs

    def metric(self, outputs: list[Any]) -> float | None:
        """`outputs` are the model's for each judged batch."""
        batches = (converted(self.auditable.place, batch) for batch in self.judged)
        return fmean(metric_of(self.task, *pair) or 0.0 for pair in zip(outputs, batches, strict=True))

    def record(self, exported: Exported, widths: list[int]) -> Recording:
        outputs, judged = list(map(self.outputs, self.judged)), list(map(self.flattened, self.judged))
        exported.output_names = names_of(outputs[0])
        recording = exported.record(judged, map(self._on_host, outputs))
        recording.inputs = distinct_inputs(judged, self.pictures)
        recording.metric = self.metric(outputs) if self.task.metric else None
        for bits in widths:
            self.auditable.load(rounded_weights(self.auditable, self.weights, bits))
            rounded = (
                self._on_host(self.outputs(rounded_inputs(batch, bits))) for batch in self.judged[:BATCHES]
            )
            recording.sensitivity[bits] = Distance(exported.record(judged, rounded).beside(recording))
        return recording

    def _on_host(self, outputs: Any) -> list[Array]:
        return list(map(self.auditable.to_host, arrays_in(outputs)))


def export_model(
    session: Session,
    folder: str,
    train_first: bool,
    widths: list[int],
    samples: int,
    spare_packages: str | None,
) -> None:
    """`widths` are the bits of the formats that engines will use.

    `spare_packages` has what this interpreter lacks.
    """
    if not isinstance(adapter := session.adapter, Exporter):
        raise Unsupported("Only PyTorch models can be exported. For another, give its .onnx file.")
    sys.path += filter(None, [spare_packages])
    export, started = Export(session, train_first, samples), perf_counter()
    adapter.export(export.auditable.stepper, export.example, export.input_names, Path(folder, GRAPH_FILE))
    seconds, notes = perf_counter() - started, []
    if export.left_out > 0:
        notes.append("The graph has the first batch's shapes, so batches of other shapes were left out.")
    calibration = list(map(export.flattened, export.calibration))
    parameters = sum(export.weights[name].size for name in export.auditable.trainable())
    exported = Exported(
        calibration[:HELD_BATCHES],
        export.overlaps,
        seconds,
        parameters=parameters,
        notes=notes,
        samples=samples,
        pictures=export.pictures,
    )
    exported.write(Path(folder), export.record(exported, widths), calibration)


def metric_of_engine(session: Session, folder: str, outputs_file: str) -> TaskMetric:
    """The engine's outputs are given the form of the model's own."""
    export = Export(session, train_first=False, samples=Exported.read(Path(folder)).samples)
    judged = Recording.read(Path(folder, RECORDING_FILE)).batches
    if len(judged) != len(export.judged) or not all(
        np.array_equal(ours, theirs)
        for own, batch in zip(export.judged, judged, strict=True)
        for ours, theirs in zip(arrays_in(own[:2]), batch.kwargs.values(), strict=True)
    ):
        return TaskMetric()  # its data is not the same from one start to the next
    form, given = export.outputs(export.judged[0]), pickle.loads(Path(outputs_file).read_bytes())
    arrays = (export.auditable.place(array) for outputs in given for array in outputs)
    return TaskMetric(export.metric([map_arrays(lambda _: next(arrays), form) for _ in given]))
