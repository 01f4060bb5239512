"""Builds a cell's model, as often and in as many forms as its worker needs."""

import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ampbench.errors import TaskError, Unsupported
from ampbench.protocols.auditable import AuditableTask, Batch
from ampbench.protocols.framework import Adapter, Setting
from ampbench.protocols.task import Stepper, Task
from ampbench.worker.data.images import read_listing, with_images
from ampbench.worker.failure import describe_failure
from ampbench.worker.loading import seed_python

# Enough for a residual branch that starts at zero to carry signal.
FRESH_STEPS = 3
FRESH_BATCH_SIZE = 2  # of those steps, when it is inference that is audited


class Opened(NamedTuple):
    auditable: AuditableTask
    task: Task
    weights: dict[str, Any]  # that the task should be given
    untrained: bool = False  # the first steps were wanted, and did not fit in memory


@dataclass(frozen=True)
class ModelBuilder:
    adapter: Adapter
    setting: Setting
    builder: Callable[[int], object]
    batch_size: int
    images: dict[str, Any] | None

    @property
    def pictures(self) -> int | None:
        """How many a folder of images holds, if one feeds the model."""
        return len(read_listing(self.images["listing"])[0]) if self.images else None

    def build(self, batch_size: int) -> Task | Stepper:
        self.adapter.enforce_precision()
        built = self.builder(batch_size)
        self.adapter.enforce_precision()
        if not isinstance(built, (Task, Stepper)):
            raise TaskError(
                f"The builder must return an ampbench.Task(model=..., data=...), not {type(built).__name__}."
            )
        if not isinstance(built, Task):
            return built
        if built.batch_size is None:
            built.batch_size = batch_size
        return with_images(built, self.adapter, **self.images) if self.images else built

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

    def open(self, train_first: bool, trainer: Adapter | None = None) -> Opened:
        """`trainer` takes the first steps in another precision."""
        mode, weights = self.setting.mode, None
        if train_first and mode != "train":
            weights = self._weights_for_inference(trainer or self.adapter)
        elif train_first and trainer:
            weights = _after_first_steps(trainer.auditable(self.task(), mode))
        task = self.task()
        gc.collect()  # a trained copy must not take the audited one's room
        auditable = self.adapter.auditable(task, mode)
        if train_first and mode == "train" and not trainer:
            weights = _after_first_steps(auditable)
        if weights is None:
            return Opened(auditable, task, auditable.weights(), untrained=train_first)
        return Opened(auditable, task, weights)

    def _weights_for_inference(self, trainer: Adapter) -> dict[str, Any] | None:
        """Training needs many times the memory of inference. None if even a small batch does not fit."""
        small = replace(self, batch_size=min(self.batch_size, FRESH_BATCH_SIZE))
        try:
            return _after_first_steps(trainer.auditable(small.task(), "train"))
        except Exception as error:
            if describe_failure(error, type(trainer)).status != "oom":
                raise
            return None

    def reseeded_batches(self) -> Iterator[Batch]:
        """A builder that draws its one batch at random gives another under another seed."""
        for seed in range(self.setting.seed + 1, self.setting.seed + 4):
            seed_python(seed)
            adapter = type(self.adapter)(replace(self.setting, seed=seed))
            yield adapter.auditable(self.task(), self.setting.mode).next_batch()


def _after_first_steps(auditable: AuditableTask) -> dict[str, Any]:
    for _ in range(FRESH_STEPS):
        auditable.stepper.step()
    return auditable.weights()
