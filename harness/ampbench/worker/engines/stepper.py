"""An engine's step: one call, on inputs and outputs that stay on the device."""

from itertools import cycle

from ampbench.protocols.auditable import Batch
from ampbench.protocols.task import Health, Prepared
from ampbench.worker.data.nesting import outputs_are_finite
from ampbench.worker.engines.protocols import Call, LoadedEngine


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
