"""Splits a task's data: every other batch calibrates a quantiser, and the rest judge the result."""

import hashlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ampbench.protocols.auditable import Batch
from ampbench.worker.data.nesting import arrays_in

ENOUGH_SAMPLES, FEWEST_BATCHES = 256, 4  # for both parts together


class Split(NamedTuple):
    calibration: list[Batch]
    judged: list[Batch]

    @property
    def overlaps(self) -> bool:
        return self.calibration[0] is self.judged[0]


def split(batches: Iterable[Batch], others: Callable[[], Iterable[Batch]] = tuple) -> Split:
    """The batches are on the host. `others` gives more, for data that has only one."""
    distinct: dict[bytes, Batch] = {}
    _gather(batches, distinct)
    if len(distinct) == 1:
        _gather(others(), distinct)
    found = list(distinct.values())
    return Split(found[::2], found[1::2] or found)


def _gather(batches: Iterable[Batch], distinct: dict[bytes, Batch]) -> None:
    """Until there are enough, or the data starts again."""
    for batch in batches:
        if (key := digest_of(batch)) in distinct:
            return
        distinct[key] = batch
        if (
            sum(kept.samples for kept in distinct.values()) >= ENOUGH_SAMPLES
            and len(distinct) >= FEWEST_BATCHES
        ):
            return


def digest_of(batch: Batch) -> bytes:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays_in(batch[:2]))).digest()
