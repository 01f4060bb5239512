"""Trains a model an epoch at a time, for `converge`: on real images, or on the user's own data."""

import random
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ampbench.errors import TaskError, Unsupported
from ampbench.messages.timing import Built, Epoch
from ampbench.protocols.auditable import Array, Assessable, Assessment, AuditableTask, Batch
from ampbench.protocols.images import PIXEL_DEVIATION, PIXEL_MEAN
from ampbench.protocols.task import Task
from ampbench.worker.data.feed import Feed
from ampbench.worker.data.nesting import arrays_in
from ampbench.worker.metric import metric_of, targets_of
from ampbench.worker.session import Session
from ampbench.worker.timing import TimedLoop

HELD_OUT_EVERY = 5
MOST_BYTES = 4 * 2**30  # of batches that are read into memory, to be split


class Scores(NamedTuple):
    """How well the model does on the held-out data."""

    accuracy: float | None = None
    held_out_loss: float | None = None
    metric: float | None = None


class Learner:
    """Times each epoch of `steps` steps, and tests the model after it."""

    def __init__(self, model: AuditableTask, steps: int, test: Callable[[], Scores]) -> None:
        self._loop, self._steps, self._test = TimedLoop(model.stepper), steps, test
        self._first_step_seconds: float | None = None

    def epoch(self, number: int) -> Epoch:
        blocks = []
        if self._first_step_seconds is None:  # it compiles, which is not training time
            blocks.append(self._loop.block(1))
            self._first_step_seconds = blocks[0].seconds
        if remaining := self._steps - len(blocks):
            blocks.append(self._loop.block(remaining))
        last = blocks[-1]
        return Epoch(
            epoch=number,
            seconds=last.seconds * self._steps / last.steps,
            first_step_seconds=self._first_step_seconds,
            steps=self._steps,
            loss=last.loss,
            finite=last.finite,
            skipped_steps=sum(block.skipped_steps for block in blocks),
            **self._test()._asdict(),
        )


def start_on_images(session: Session, folder: str, channels_last: bool) -> Built:
    """The folder holds train and test images (NHWC) and labels. A seed gives one order in every precision."""
    data = {path.stem: np.load(path, mmap_mode="r") for path in Path(folder).glob("*.npy")}
    task, size = session.builder.task(), session.builder.batch_size
    steps = len(data["train_labels"]) // size

    def inputs(pixels: Array) -> Array:
        images = (np.asarray(pixels, np.float32) - PIXEL_MEAN) / PIXEL_DEVIATION
        return images if channels_last else np.ascontiguousarray(images.transpose(0, 3, 1, 2))

    def shuffled() -> Iterator[tuple[Array, Array]]:
        generator, labels = np.random.default_rng(session.setting.seed), data["train_labels"]
        while True:
            for rows in generator.permutation(len(labels))[: steps * size].reshape(steps, -1):
                yield inputs(data["train_images"][rows]), np.array(labels[rows])

    def test() -> Scores:
        labels, scores = data["test_labels"], []
        for first in range(0, len(labels), size):
            # The last batch wraps round, so that nothing is compiled for a second shape.
            images = data["test_images"][np.arange(first, first + size) % len(labels)]
            scores.append(np.array(model.predict(Batch((model.place(inputs(images)),), {}, None, size, ()))))
        return Scores(accuracy=_share_right(np.concatenate(scores)[: len(labels)], labels))

    model = session.adapter.auditable(replace(task, data=shuffled()), "train")
    session.hold(Learner(model, steps, test))
    return Built(settings=session.adapter.settings())


def start_on_own_data(session: Session) -> Built:
    task = session.builder.task()
    if isinstance(task.data, Sized) or not hasattr(task.data, "train_dataloader"):
        task = _with_held_out(task, session.setting.seed)
    model = session.adapter.auditable(task, "train")
    feed = getattr(model.stepper, "feed", None)
    if not isinstance(model, Assessable) or not isinstance(feed, Feed):
        raise Unsupported("This framework's adapter cannot test a model on held-out batches.")
    if feed.task.held_out is None:
        raise TaskError("The data module has no val_dataloader. Give Task(held_out=...).")
    steps = _length(feed.task.data) // model.stepper.prepare().batches_a_step
    session.hold(Learner(model, max(steps, 1), partial(_test_on_own_data, model, model.assess, feed)))
    return Built(settings=session.adapter.settings())


def _test_on_own_data(model: AuditableTask, assess: Callable[[Batch], Assessment], feed: Feed) -> Scores:
    """Each score is the mean over the held-out samples."""
    scores, weights = [], []
    assert feed.task.held_out is not None
    for batch in map(feed.prepare, feed.task.held_out):
        outputs, loss = assess(batch)
        arrays = [array for array in arrays_in(outputs) if len(array.shape)]
        targets, accuracy = arrays_in(targets_of(feed.task, batch, labels_only=True)), None
        if arrays and len(targets) == 1:
            accuracy = _accuracy(model.to_host(arrays[0]), model.to_host(targets[0]))
        scores.append(Scores(accuracy, loss, metric_of(feed.task, outputs, batch)))
        weights.append(batch.samples)
    if not scores:
        raise TaskError("Task.held_out yields no batch. Give a list or a loader, which can be read again.")
    by_score = zip(*scores, strict=True)
    return Scores(*(None if None in own else float(np.average(own, weights=weights)) for own in by_score))


def _length(batches: Iterable[Any]) -> int:
    try:
        return len(batches)  # type: ignore[arg-type]
    except TypeError:
        raise TaskError(
            "converge must know where an epoch ends, so Task.data needs a length, as a list or a loader has."
        ) from None


def _with_held_out(task: Task, seed: int) -> Task:
    """Without Task.held_out, every fifth batch is held out. A list's batches get an order for each seed."""
    count = _length(task.data)
    if task.held_out is None:
        batches = []
        for batch in task.data:
            batches.append(batch)
            if len(batches) == 1 and not isinstance(task.data, list) and count * _bytes(batch) > MOST_BYTES:
                raise TaskError(
                    "Task.data is over 4 GiB, too much to split in memory. Give Task(held_out=...)."
                )
        if len(batches) < 2:
            raise TaskError("converge needs two or more batches in Task.data, or Task(held_out=...).")
        training = [batch for number, batch in enumerate(batches) if number % HELD_OUT_EVERY]
        task = replace(task, data=training, held_out=batches[::HELD_OUT_EVERY])
    if isinstance(task.data, list):
        task = replace(task, data=random.Random(seed).sample(task.data, len(task.data)))
    return task


def _bytes(batch: Any) -> int:
    return sum(int(getattr(array, "nbytes", 0) or 4 * np.prod(array.shape)) for array in arrays_in(batch))


def _accuracy(scores: Array, labels: Array) -> float | None:
    """It needs one class a sample. A language model's labels may need shifting, which cannot be seen here."""
    if scores.ndim != 2 or scores.shape[1] < 2 or labels.shape != scores.shape[:1]:
        return None
    return _share_right(scores, labels) if np.isin(labels, np.arange(scores.shape[1])).all() else None


def _share_right(scores: Array, labels: Array) -> float:
    return float(((scores.argmax(-1) == labels) & np.isfinite(scores).all(-1)).mean())
