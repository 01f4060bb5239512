"""Measures one choice of int8 settings and fp32 layers for `tune`. It never runs the batches that judge."""

import math
from pathlib import Path

from ampbench.errors import TaskError, Unsupported
from ampbench.messages.timing import BatchSeen
from ampbench.messages.tuning import GraphChoice, GraphOutline
from ampbench.protocols.auditable import Batch
from ampbench.protocols.precision import INT8_FORMAT
from ampbench.worker.audit.comparison import compare
from ampbench.worker.audit.recording import Recording
from ampbench.worker.audit.splitting import distinct_inputs, leading, samples_in
from ampbench.worker.engines.commands import Engine, calibrating, outputs_of
from ampbench.worker.engines.exporting import GRAPH_FILE, RECORDING_FILE, Exported
from ampbench.worker.engines.protocols import TunesInt8
from ampbench.worker.session import Session
from ampbench.worker.tuning import check_reference


class GraphTuning:
    def __init__(self, adapter: TunesInt8, export: Path, unjudged: list[Batch], folder: Path) -> None:
        self._adapter, self._export, self._folder = adapter, export, folder
        self._exported = Exported.read(export)
        self._batches = unjudged[::-1]  # so that a brief trial gets those that did not calibrate
        self._reference = self._recorded(export / GRAPH_FILE, self._batches)
        check_reference(self._reference.seen[0])
        self._quantiser = adapter.quantiser(export / GRAPH_FILE, calibrating(unjudged), folder)

    def describe(self, settings: dict[str, str]) -> GraphOutline:
        macs, first = self._quantiser.macs_by_layer(), self._batches[0]
        paths = (layer.split(".") for layer in macs)
        layers = dict.fromkeys(".".join(path[: depth + 1]) for path in paths for depth in range(len(path)))
        judged = samples_in(Recording.read(self._export / RECORDING_FILE).batches)
        shared = len(judged) if self._exported.overlaps else len(judged & samples_in(self._batches))
        seen = BatchSeen(batch_size=first.samples, input_shape=first.sample_shape)
        inputs = distinct_inputs(self._batches).count
        quantisers = self._quantiser.settings()
        return GraphOutline(
            len(self._batches), list(layers), macs, seen, settings, quantisers, inputs, shared
        )

    def evaluate(self, quantiser: str, kept: list[str], samples: int | None) -> GraphChoice:
        """Without `samples`, it takes all that the search may see."""
        batches = leading(self._batches, samples) if samples else self._batches
        self._quantiser.write(quantiser, kept, graph := self._folder / GRAPH_FILE)
        self._reference.inputs = distinct_inputs(batches, self._exported.pictures)
        finite, errors, predictions, _ = compare(
            self._recorded(graph, batches), self._reference, INT8_FORMAT.bits
        )
        is_sound = finite.outputs_finite and math.isfinite(errors.output_error or 0)
        return GraphChoice(errors.output_error if is_sound else None, predictions, self._reference.inputs)

    def _recorded(self, graph: Path, batches: list[Batch]) -> Recording:
        engine = self._adapter.load(graph, self._folder)
        return self._exported.record(batches, (outputs_of(engine, batch) for batch in batches))


def start_graph_tuning(session: Session, export: str) -> GraphOutline:
    if not isinstance(session.adapter, TunesInt8):
        raise Unsupported(f"{session.adapter.title} has no int8 settings to search.")
    if (came_as := Exported.read(Path(export)).came_as) != "fp32":
        raise TaskError(f"The graph is in {came_as} already. Give tune the fp32 graph that it was made from.")
    (folder := Path(str(session.setting.scratch), "search")).mkdir(parents=True, exist_ok=True)
    tuning = GraphTuning(session.adapter, Path(export), session.held(Engine).unjudged_batches(), folder)
    return session.hold(tuning).describe(session.adapter.settings())
