"""Times a training's epochs, and tests the model after each."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from ampbench.messages.timing import Epoch
from ampbench.protocols.auditable import AuditableTask
from ampbench.worker.timing import TimedLoop


class Scores(NamedTuple):
    """On the held-out data."""

    accuracy: float | None = None
    held_out_loss: float | None = None
    metric: float | None = None


class Learner(ABC):
    def __init__(self, auditable: AuditableTask, steps: int) -> None:
        """`steps` make one epoch."""
        self.auditable, self.steps = auditable, steps
        self._loop = TimedLoop(auditable.stepper)
        self._first_step_seconds: float | None = None

    @abstractmethod
    def test(self) -> Scores: ...

    def epoch(self, number: int) -> Epoch:
        blocks = []
        if self._first_step_seconds is None:  # it compiles, which is not training time
            blocks.append(self._loop.block(1))
            self._first_step_seconds = blocks[0].seconds
        if remaining := self.steps - len(blocks):
            blocks.append(self._loop.block(remaining))
        last = blocks[-1]
        return Epoch(
            epoch=number,
            seconds=last.seconds * self.steps / last.steps,
            first_step_seconds=self._first_step_seconds,
            steps=self.steps,
            loss=last.loss,
            finite=last.finite,
            skipped_steps=sum(block.skipped_steps for block in blocks),
            **self.test()._asdict(),
        )
