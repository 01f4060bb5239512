"""Trains a workload's model on real images."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ampbench.messages.timing import Built
from ampbench.protocols.auditable import Array, Batch
from ampbench.protocols.framework import Adapter
from ampbench.protocols.images import PIXEL_DEVIATION, PIXEL_MEAN
from ampbench.protocols.task import Task
from ampbench.worker.convergence.learner import Learner, Scores
from ampbench.worker.session import Session


class ImageLearner(Learner):
    """`folder` holds train and test images (NHWC) and labels. One seed gives one order in every precision."""

    def __init__(
        self, adapter: Adapter, task: Task, folder: Path, batch_size: int, channels_last: bool, seed: int
    ) -> None:
        self._data = {path.stem: np.load(path, mmap_mode="r") for path in folder.glob("*.npy")}
        self._batch_size, self._channels_last = batch_size, channels_last
        self._steps = len(self._data["train_labels"]) // batch_size
        super().__init__(adapter.auditable(replace(task, data=self._shuffled(seed)), "train"), self._steps)

    def _shuffled(self, seed: int) -> Iterator[tuple[Array, Array]]:
        random, labels = np.random.default_rng(seed), self._data["train_labels"]
        while True:
            order = random.permutation(len(labels))
            for rows in order[: self._steps * self._batch_size].reshape(self._steps, -1):
                yield self._inputs(self._data["train_images"][rows]), np.array(labels[rows])

    def _inputs(self, pixels: Array) -> Array:
        images = (np.asarray(pixels, np.float32) - PIXEL_MEAN) / PIXEL_DEVIATION
        return images if self._channels_last else np.ascontiguousarray(images.transpose(0, 3, 1, 2))

    def test(self) -> Scores:
        images, labels = self._data["test_images"], self._data["test_labels"]
        correct = 0
        for first in range(0, len(labels), self._batch_size):
            # The last batch wraps round, so that nothing is compiled for a second shape.
            rows = np.arange(first, first + self._batch_size)
            inputs = self.auditable.place(self._inputs(images[rows % len(labels)]))
            scores = self.auditable.predict(Batch((inputs,), {}, None, self._batch_size, ()))
            right = (scores.argmax(-1) == labels[rows % len(labels)]) & np.isfinite(scores).all(-1)
            correct += int(right[rows < len(labels)].sum())
        return Scores(accuracy=correct / len(labels))


def start_learning(session: Session, data: str, channels_last: bool) -> Built:
    builder, seed = session.builder, session.setting.seed
    session.hold(
        ImageLearner(session.adapter, builder.task(), Path(data), builder.batch_size, channels_last, seed)
    )
    return Built(settings=session.adapter.settings())
