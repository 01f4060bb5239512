"""What the baseline's worker passes to the other cells' workers, through a private temporary file."""

import io
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from ampbench.protocols.auditable import Array, Batch
from ampbench.worker.audit.distance import Distance
from ampbench.worker.audit.observation import Observation


@dataclass
class Reference:
    weights: dict[str, Array]
    batches: list[Batch]
    seen: list[Observation] = field(default_factory=list)
    # By format: how far fp32 moves when only its weights and inputs are rounded to that format.
    sensitivity: dict[str, Distance] = field(default_factory=dict)
    moved_shares: dict[str, float] = field(
        default_factory=dict
    )  # of each trainable tensor, in the real steps
    metric: float | None = None
    # For serving, accuracy is judged on these too. Only their outputs are kept.
    more_batches: list[Batch] = field(default_factory=list)
    more_seen: list[Observation] = field(default_factory=list)

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            _Writer(file).dump(self)

    @staticmethod
    def read(path: Path, own_batch: Batch) -> "Reference":
        """`own_batch` shows this worker's versions of the classes that cannot be imported."""
        own = _Writer(io.BytesIO())
        own.dump(own_batch)
        with path.open("rb") as file:
            reference: Reference = _Reader(file, own.classes).load()
        return reference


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
