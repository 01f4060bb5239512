"""What an AuditableTask may add, so that faults can be traced to an operator and a line."""

from contextlib import AbstractContextManager
from typing import Any, Protocol, runtime_checkable

from ampbench.messages.faults import Flip, Place, Raised
from ampbench.messages.timing import Usage
from ampbench.protocols.auditable import Batch
from ampbench.worker.audit.following import Probe
from ampbench.worker.diagnosis.tracker import FaultTracker


@runtime_checkable
class Watchable(Protocol):
    def watch(self, batch: Batch, loss_scale: float, tracker: FaultTracker) -> None:
        """Shows the tracker every operator of a forward and, in training, a backward pass."""


class Holder(Protocol):
    """Records parts of an fp32 evaluation, and puts them into other evaluations."""

    layer_errors: dict[str, float]  # of the last replay, if layers' outputs are held

    def recording(self) -> AbstractContextManager[object]: ...

    def replaying(self, bits: int | None = None) -> AbstractContextManager[object]:
        """With `bits`, held values are first rounded to that many."""

    @property
    def flips(self) -> list[Flip]:
        """Of the last replay."""

    @property
    def is_empty(self) -> bool: ...


@runtime_checkable
class Intervenes(Protocol):
    """An adapter whose tasks are Eager."""

    def before_auditing(self) -> Any:
        """Precedes the user's code."""

    def without_narrow_casts(self, lines: list[Place]) -> AbstractContextManager[object]:
        """Within it, the user's code gets fp32 where it asks for 16 bits. `lines` gets those places."""


@runtime_checkable
class Eager(Protocol):
    """A task whose operators run one by one, so that they can be stopped and changed."""

    def probe(self, surroundings: Any) -> Probe:
        """`surroundings` is what the adapter's `before_auditing` gave."""

    def locate_error(self, batch: Batch | None = None) -> Raised | None:
        """Takes a step or evaluates the batch, and gives where that raises."""

    def usage(self, batch: Batch) -> Usage:
        """It is known once a step has been traced."""

    def narrow_buffers(self) -> list[str]: ...

    def in_fp32(self) -> AbstractContextManager[object]: ...

    def holder(self, of_layers: bool) -> Holder | None:
        """Of discrete choices, and with `of_layers` of every layer's output too. None for compiled code."""
