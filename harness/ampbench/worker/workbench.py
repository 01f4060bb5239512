"""Builds a cell's model, as often and in as many forms as its worker needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ampbench.errors import TaskError, Unsupported
from ampbench.protocols.framework import Adapter, Setting
from ampbench.protocols.subject import Batch, Subject
from ampbench.protocols.task import Stepper, Task
from ampbench.worker.images import with_images
from ampbench.worker.loading import seed_python

# Enough for a residual branch that starts at zero to carry signal.
FRESH_STEPS = 3


@dataclass(frozen=True)
class Workbench:
    adapter: Adapter
    setting: Setting
    builder: Callable[[int], object]
    batch_size: int
    images: dict[str, Any] | None

    def build(self, batch_size: int) -> Task | Stepper:
        self.adapter.enforce_precision()
        built = self.builder(batch_size)
        self.adapter.enforce_precision()
        if not isinstance(built, (Task, Stepper)):
            raise TaskError(f"The builder must return an ampbench.Task, not {type(built).__name__}.")
        if self.images and isinstance(built, Task):
            return with_images(built, self.adapter, **self.images)
        return built

    def task(self) -> Task:
        built = self.build(self.batch_size)
        if not isinstance(built, Task):
            raise Unsupported(
                "The workload brings its own stepper, which cannot be looked into or split over ranks."
            )
        return built

    def stepper(self) -> Stepper:
        built = self.build(self.batch_size)
        return self.adapter.stepper(built) if isinstance(built, Task) else built

    def subject(
        self, train_first: bool, trainer: Adapter | None = None
    ) -> tuple[Subject, Task, dict[str, Any]]:
        """With the weights that it should be given. `trainer` takes the first steps in another precision."""
        mode, task = self.setting.mode, self.task()
        first = (trainer if train_first else None) or self.adapter
        subject = first.subject(task, "train" if train_first else mode)
        for _ in range(FRESH_STEPS * train_first):
            subject.stepper.step()
        weights = subject.weights()
        if train_first and (mode != "train" or trainer):
            task = self.task()
            subject = self.adapter.subject(task, mode)
        return subject, task, weights

    def reseeded_batches(self) -> Iterator[Batch]:
        """A builder that draws its one batch at random gives another under another seed."""
        for seed in range(self.setting.seed + 1, self.setting.seed + 4):
            seed_python(seed)
            adapter = type(self.adapter)(replace(self.setting, seed=seed))
            yield adapter.subject(self.task(), self.setting.mode).next_batch()
