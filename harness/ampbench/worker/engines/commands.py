"""The commands in an engine's worker. Those that need the onnx package import it as they run."""

import json
import pickle
import traceback
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

from ampbench.errors import TaskError
from ampbench.messages.audits import Arithmetic, Comparison
from ampbench.messages.timing import EngineTimes, GraphFile, OwnPrecision
from ampbench.messages.tuning import QUANTISER
from ampbench.protocols.auditable import Array, Batch, Trace
from ampbench.protocols.framework import Setting
from ampbench.protocols.workload import ShapeValue
from ampbench.version import __version__
from ampbench.worker.audit.arithmetic import counted
from ampbench.worker.audit.comparison import compare
from ampbench.worker.audit.distance import Distance
from ampbench.worker.audit.evaluation import BATCHES, rounded_inputs
from ampbench.worker.audit.recording import Recording
from ampbench.worker.audit.splitting import ENOUGH_SAMPLES, distinct_inputs, leading, split
from ampbench.worker.data.feed import HELD_BATCHES
from ampbench.worker.engines import cache
from ampbench.worker.engines.exporting import CALIBRATION_FILE, GRAPH_FILE, RECORDING_FILE, Exported
from ampbench.worker.engines.protocols import EngineAdapter, EngineStepper, Inputs, LoadedEngine
from ampbench.worker.model_builder import ModelBuilder
from ampbench.worker.session import Session, cap_memory

TIMES_FILE, SIZE_FILE = "times.json", "weight_bytes.txt"


class Engine:
    """A cell's engine. It is made once, in the cell's scratch folder, and every round loads it."""

    def __init__(self, session: Session, export: Path) -> None:
        assert isinstance(session.adapter, EngineAdapter)
        self._adapter, self._setting, self._export = session.adapter, session.setting, export
        self._folder = Path(str(session.setting.scratch), "engine")

    def survey_file(self, path: str) -> OwnPrecision:
        from ampbench.worker.engines import onnx_file

        return OwnPrecision(
            onnx_file.came_as(onnx_file.read(Path(path).expanduser(), with_weights=False)), False
        )

    def take_file(
        self, path: str, batch_size: int, shape: dict[str, ShapeValue], widths: list[int], samples: int
    ) -> None:
        """In place of an export. The engine's own results are then the reference."""
        from ampbench.worker.engines import graphs, onnx_file

        model = onnx_file.read(Path(path).expanduser())
        parts = split(onnx_file.with_fixed_shapes(model, batch_size, shape), samples=samples)
        notes = [] if onnx_file.DATA_KEY in shape else [onnx_file.RANDOM_NOTE]
        timed = parts.calibration[:HELD_BATCHES]
        exported = Exported(timed, parts.overlaps, came_as=onnx_file.came_as(model), notes=notes)

        def recorded(graph: Any, folder: Path, batches: list[Batch]) -> Recording:
            (folder / "engine").mkdir(parents=True)
            graphs.save(graph, folder / GRAPH_FILE)
            self._adapter.build(folder / GRAPH_FILE, folder / "engine")
            engine = self._adapter.load(folder / GRAPH_FILE, folder / "engine")
            return exported.record(batches, (outputs_of(engine, batch) for batch in batches))

        recording = recorded(model, self._export, parts.judged)
        recording.inputs = distinct_inputs(parts.judged)
        for bits in widths:
            batches = [rounded_inputs(batch, bits) for batch in parts.judged[:BATCHES]]
            rounded = recorded(onnx_file.with_rounded_weights(model, bits), self._export / str(bits), batches)
            recording.sensitivity[bits] = Distance(rounded.beside(recording))
        exported.write(self._export, recording, parts.calibration)

    def make(self, cache_folder: str) -> tuple[EngineTimes, GraphFile]:
        from ampbench.worker.engines import graphs

        exported, calibration = Exported.read(self._export), calibrating(self.unjudged_batches())
        converts = self._converts(exported)

        def make_in(folder: Path) -> None:
            started = perf_counter()
            if converts:
                self._adapter.convert(self._export / GRAPH_FILE, calibration, folder / GRAPH_FILE)
                graphs.join_files(folder / GRAPH_FILE)
            converted = perf_counter()
            self._adapter.build(self._graph(exported), folder)
            times = {"calibration_seconds": converted - started if converts else None}
            (folder / TIMES_FILE).write_text(
                json.dumps(times | {"engine_build_seconds": perf_counter() - converted})
            )

        arrays = [array for inputs in calibration for array in inputs.values()] if converts else []
        facts = self._adapter.identity() | {"precision": self._setting.precision, "ampbench": __version__}
        facts["choice"] = json.dumps([self._setting.options.get(QUANTISER), self._setting.keep_fp32])
        key = cache.key_of(self._export.glob(f"{GRAPH_FILE}*"), arrays, facts)
        cached = cache.fetch(Path(cache_folder), key, make_in, self._folder)
        times = json.loads((self._folder / TIMES_FILE).read_text())
        graph, weight_bytes = graphs.describe(self._graph(exported))
        (self._folder / SIZE_FILE).write_text(str(weight_bytes))  # reading a graph would swell a timed worker
        made = EngineTimes(export_seconds=exported.seconds, engine_cached=cached, **times)
        return made, replace(graph, is_converted=converts)

    def unjudged_batches(self) -> list[Batch]:
        return list(pickle.loads((self._export / CALIBRATION_FILE).read_bytes()))

    def stepper(self) -> EngineStepper:
        graph = self._graph(exported := Exported.read(self._export))
        weight_bytes = int((self._folder / SIZE_FILE).read_text())
        return EngineStepper(self._adapter.load(graph, self._folder), exported.timed, weight_bytes)

    def audit(self, bits: int, outputs_file: str) -> tuple[Arithmetic, Comparison]:
        """If the task has a metric, the outputs are left in the file for it."""
        exported, baseline = Exported.read(self._export), Recording.read(self._export / RECORDING_FILE)
        engine = self._adapter.load(self._graph(exported), self._folder)
        outputs = [outputs_of(engine, batch) for batch in baseline.batches]
        if baseline.metric is not None:
            Path(outputs_file).write_bytes(pickle.dumps(outputs))
        if self._setting.format == "fp32":  # which rounds nothing, so that no error is excused
            baseline.sensitivity[bits] = Distance(baseline.beside(baseline))
        is_calibrated = self._converts(exported) and self._setting.format == "int8"
        found = replace(
            _arithmetic(engine, exported),
            parameters=exported.parameters or 0,
            calibrated_on_judged=exported.overlaps and is_calibrated,
        )
        return found, compare(exported.record(baseline.batches, outputs), baseline, bits)

    def _converts(self, exported: Exported) -> bool:
        if exported.came_as not in ("fp32", self._setting.precision):
            raise TaskError(f"The graph came in {exported.came_as}, so it is measured only as it is.")
        return self._setting.precision != exported.came_as

    def _graph(self, exported: Exported) -> Path:
        return (self._folder if self._converts(exported) else self._export) / GRAPH_FILE


def open_engine(session: Session, setting: Setting, export: str, memory_cap: int | None) -> None:
    session.open(setting)
    engine = session.hold(Engine(session, Path(export)))
    session.builder = ModelBuilder(session.adapter, setting, lambda _: engine.stepper(), 1, None)
    if memory_cap:
        cap_memory(memory_cap)


def calibrating(unjudged: list[Batch]) -> list[Inputs]:
    """However much data was read, a quantiser gets the same first part of it."""
    return [batch.kwargs for batch in leading(unjudged, ENOUGH_SAMPLES // 2)]


def outputs_of(engine: LoadedEngine, batch: Batch) -> list[Array]:
    call = engine.bind(batch.kwargs)
    call.run()
    engine.synchronise()
    return call.outputs()


def _arithmetic(engine: LoadedEngine, exported: Exported) -> Arithmetic:
    first = exported.timed[0]
    try:
        operators, fallback_macs = engine.execution(first.kwargs)
    except Exception as error:  # the numerics do not depend on it
        traceback.print_exc()
        found = Arithmetic(trace_error=str(error).strip().partition("\n")[0].rstrip("."))
    else:
        found = counted(Trace(operators, tuple(exported.notes)), first.samples)
        found = replace(
            found, fallback_share=fallback_macs / max(sum(operator.macs for operator in operators), 1)
        )
    return replace(found, batch_size=first.samples, input_shape=first.sample_shape)
