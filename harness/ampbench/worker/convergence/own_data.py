"""Trains the user's own task on its own data."""

import random
from collections.abc import Iterable, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from ampbench.errors import TaskError, Unsupported
from ampbench.messages.timing import Built
from ampbench.protocols.auditable import Array, Assessable
from ampbench.protocols.task import Task
from ampbench.worker.convergence.learner import Learner, Scores
from ampbench.worker.data.feed import Feed
from ampbench.worker.data.nesting import arrays_in
from ampbench.worker.metric import metric_of, targets_of
from ampbench.worker.session import Session

HELD_OUT_EVERY = 5
MOST_BYTES = 4 * 2**30  # of batches that are read into memory, to be split


class OwnLearner(Learner):
    def __init__(self, session: Session, task: Task) -> None:
        if isinstance(task.data, Sized) or not hasattr(task.data, "train_dataloader"):
            task = _with_held_out(task, session.setting.seed)
        auditable = session.adapter.auditable(task, "train")
        feed = getattr(auditable.stepper, "feed", None)
        if not isinstance(auditable, Assessable) or not isinstance(feed, Feed):
            raise Unsupported("This framework's adapter cannot test a model on held-out batches.")
        self._assess, self._feed, task = auditable.assess, feed, feed.task
        if task.held_out is None:
            raise TaskError("The data module has no val_dataloader. Give Task(held_out=...).")
        self._held_out = task.held_out
        steps = _length(task.data, "data") // auditable.stepper.prepare().batches_a_step
        super().__init__(auditable, max(steps, 1))

    def test(self) -> Scores:
        """Each score is the mean over the held-out samples."""
        scores, weights = [], []
        for given in self._held_out:
            batch = self._feed.prepare(given)
            outputs, loss = self._assess(batch)
            targets = arrays_in(targets_of(self._feed.task, batch, labels_only=True))
            on_host = [list(map(self.auditable.to_host, each[:1])) for each in (_arrays(outputs), targets)]
            accuracy = _accuracy(*on_host[0], *on_host[1]) if all(on_host) and len(targets) == 1 else None
            scores.append(Scores(accuracy, loss, metric_of(self._feed.task, outputs, batch)))
            weights.append(batch.samples)
        if not scores:
            raise TaskError(
                "Task.held_out yields no batch. Give a list or a loader, which can be read again."
            )
        return Scores(
            *(
                None if None in each else float(np.average(each, weights=weights))
                for each in zip(*scores, strict=True)
            )
        )


def start_own_learning(session: Session) -> Built:
    session.hold(OwnLearner(session, session.builder.task()))
    return Built(settings=session.adapter.settings())


def _length(batches: Iterable[Any], name: str) -> int:
    try:
        return len(batches)  # type: ignore[arg-type]
    except TypeError:
        raise TaskError(
            f"converge must know where an epoch ends, so Task.{name} needs a length, as a list or a loader "
            "has."
        ) from None


def _with_held_out(task: Task, seed: int) -> Task:
    """Without Task.held_out, every fifth batch is. A list's batches get an order for each seed."""
    _length(task.data, "data")
    if task.held_out is None:
        if len(batches := _read_all(task.data)) < 2:
            raise TaskError("converge needs two or more batches in Task.data, or Task(held_out=...).")
        training = [batch for number, batch in enumerate(batches) if number % HELD_OUT_EVERY]
        task = replace(task, data=training, held_out=batches[::HELD_OUT_EVERY])
    if isinstance(task.data, list):
        task = replace(task, data=random.Random(seed).sample(task.data, len(task.data)))
    return task


def _read_all(data: Iterable[Any]) -> list[Any]:
    if isinstance(data, list):
        return data
    batches = []
    for batch in data:
        batches.append(batch)
        if len(batches) == 1 and _length(data, "data") * _bytes(batch) > MOST_BYTES:
            raise TaskError("Task.data is over 4 GiB, too much to split in memory. Give Task(held_out=...).")
    return batches


def _bytes(batch: Any) -> int:
    return sum(int(getattr(array, "nbytes", 0) or 4 * np.prod(array.shape)) for array in arrays_in(batch))


def _arrays(outputs: Any) -> list[Any]:
    return [array for array in arrays_in(outputs) if len(array.shape)]


def _accuracy(scores: Array, labels: Array) -> float | None:
    """Only for one class a sample. A language model's labels may need shifting, which cannot be seen here."""
    if scores.ndim != 2 or scores.shape[1] < 2 or labels.shape != scores.shape[:1]:
        return None
    if not np.isin(labels, np.arange(scores.shape[1])).all():
        return None
    return float(((scores.argmax(-1) == labels) & np.isfinite(scores).all(-1)).mean())
