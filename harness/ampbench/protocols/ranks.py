"""What an adapter may add for work on several devices: data-parallel training, and copies between them."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

from ampbench.protocols.task import Stepper, Task

UNCOMPRESSED = "fp32"
COMM_PRECISIONS = (UNCOMPRESSED, "fp16", "bf16")
# A team's phases: one worker while the rest wait; all at once, each for itself; all averaging gradients.
ALONE, APART, JOINED = "alone", "apart", "joined"


class Rendezvous(NamedTuple):
    ranks: int  # on each node
    nodes: int
    node: int
    address: str  # of node 0
    port: int


class Replica(Stepper, Protocol):
    """One rank's copy of the model."""

    def communicate(self, on: bool) -> None:
        """Sets whether its steps average their gradients with the other ranks'. All are told at once."""

    def payload(self) -> tuple[int, int]:
        """The bytes of gradients that a step hands over: as they are sent, and uncompressed."""

    def gradient_error(self) -> float | None:
        """Takes a step, and gives how far its averaged gradients lie from the ranks' exact mean.

        NaN if only the averaged ones are not finite; None if a rank's own are not, or are all zero.
        """


@runtime_checkable
class DataParallel(Protocol):
    def join(self, backend: str, meeting: str, seconds: float) -> None:
        """Waits for the other ranks. `meeting` is a name that no other group of ranks has had."""

    def agree(self, value: float) -> float:
        """The largest of every rank's value. Never called inside a timed block."""

    def replica(self, task: Task, comm_precision: str) -> Replica: ...


@runtime_checkable
class Copying(Protocol):
    def copier(self, source: int | None, target: int | None, size: int) -> Callable[[], object]:
        """Each call copies this many bytes, and waits. The numbers are of devices; None is the host."""
