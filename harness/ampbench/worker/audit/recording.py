"""What one untimed execution leaves, whether it was a model's, a script's or a graph's."""

import io
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from ampbench.messages.audits import DistinctInputs
from ampbench.protocols.auditable import Array, Batch
from ampbench.worker.audit.distance import Distance, Pair, had_the_same_batch
from ampbench.worker.audit.observation import Observation


@dataclass
class Recording:
    """Workers pass it to one another through a private temporary file."""

    seen: dict[int, Observation] = field(default_factory=dict)  # by the number of a batch, or a script's step
    metric: float | None = None
    inputs: DistinctInputs | None = None  # behind its predictions
    # What another cell needs to do the same work. A script does that by itself.
    weights: dict[str, Array] = field(default_factory=dict)
    batches: list[Batch] = field(default_factory=list)
    # By the bits of a format: how far the results move when only the weights and inputs are rounded to it.
    sensitivity: dict[int, Distance] = field(default_factory=dict)
    moved_shares: dict[str, float] = field(default_factory=dict)  # of each trainable tensor, in real steps
    narrow_sizes: dict[str, int] = field(default_factory=dict)  # of the trainable tensors in 16 bits
    update_norms: dict[int, float] = field(default_factory=dict)  # by step

    def beside(self, baseline: "Recording") -> list[Pair]:
        pairs = (
            (seen, baseline.seen[number]) for number, seen in self.seen.items() if number in baseline.seen
        )
        return [pair for pair in pairs if had_the_same_batch(*pair)]

    def write(self, path: str | Path) -> None:
        Path(path).parent.mkdir(exist_ok=True)
        with Path(path).open("wb") as file:
            _Writer(file).dump(self)

    @staticmethod
    def read(path: str | Path, own_batch: Batch | None = None) -> "Recording":
        """`own_batch` shows this worker's versions of the classes that cannot be imported."""
        own = _Writer(io.BytesIO())
        own.dump(own_batch)
        with Path(path).open("rb") as file:
            recording: Recording = _Reader(file, own.classes).load()
        return recording


class _Writer(pickle.Pickler):
    """A batch's class may have been defined in a function or a notebook. Only its name is then written."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.classes: dict[str, type] = {}

    def persistent_id(self, obj: Any) -> str | None:
        if not isinstance(obj, type) or (obj.__module__ != "__main__" and "<locals>" not in obj.__qualname__):
            return None
        self.classes[obj.__qualname__] = obj
        return obj.__qualname__


class _Reader(pickle.Unpickler):
    def __init__(self, file: IO[bytes], classes: dict[str, type]) -> None:
        super().__init__(file)
        self._classes = classes

    def persistent_load(self, pid: str) -> type:
        return self._classes[pid]
