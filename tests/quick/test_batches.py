"""How a batch goes into a model, and how many samples and tokens it holds."""

from collections import UserDict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

from ampbench import Task
from ampbench.errors import TaskError
from ampbench.worker.audit.splitting import split
from ampbench.worker.data.feed import HELD_BATCHES, Feed

Fields = namedtuple("Fields", "x mask")


@dataclass(frozen=True)
class Record:
    x: object
    name: str


def model(forward):
    """Stands for a PyTorch module with this `forward`."""
    return type("Model", (), {"named_parameters": None, "forward": staticmethod(forward)})()


def first(batch, forward=lambda *args, **kwargs: None, training=True, **task):
    return next(Feed(Task(model(forward), [batch], **task), np.array, training=training))


def rows(*shape, dtype=float):
    return np.ones(shape, dtype)


def detections(count, size=lambda row: 9):
    return [rows(3, 9, size(row)) for row in range(count)], [{"boxes": rows(1, 4)}] * count


@pytest.mark.parametrize(
    "batch",
    [Record(rows(5, 2), "a"), Fields(rows(5, 2), rows(5)), UserDict(x=rows(5, 2)), [rows(5, 2), "ab"]],
)
def test_a_step_gets_the_batch_in_the_form_that_the_loader_gave(batch):
    found = first(batch, step=print)
    assert (type(found.args[0]), found.samples) == (type(batch), 5)


def test_a_container_is_spread_only_over_a_model_that_takes_its_items():
    pair = Fields(rows(5, 2), rows(5)), rows(5)
    assert len(first(pair, lambda x, mask: None, loss=print).args) == 2
    assert type(first(pair, lambda batch: None, loss=print).args[0]) is Fields
    named = {"x": rows(5, 2), "labels": rows(5)}
    assert list(first(named, lambda x, labels=None: None).kwargs) == ["x", "labels"]
    assert list(first(named, lambda batch: None).args[0]) == ["x", "labels"]


def test_a_model_that_makes_its_own_loss_is_given_the_targets():
    pair = rows(5, 2), rows(5)
    assert list(first(pair, lambda x, mask=None, labels=None: None).kwargs) == ["labels"]
    assert first(pair, lambda x, labels=None: None, training=False).kwargs == {}
    assert len(first(pair, lambda x, truth: None).args) == 2


@pytest.mark.parametrize("asked", [None, 2, 3, 32])
@pytest.mark.parametrize("count", [1, 2, 3, 8])
@pytest.mark.parametrize("way", [{}, {"loss": print}, {"step": print}])
def test_a_detectors_images_are_counted_and_not_their_channels(way, count, asked):
    batch = detections(count)
    found = first(batch, lambda images, targets=None: None, batch_size=asked, **way)
    assert (found.samples, found.sample_shape) == (count, (3, 9, 9))


@pytest.mark.parametrize(
    ("batch", "task", "samples"),
    [
        ((detections(8), None), {"loss": print, "batch_size": 8}, 8),
        ((detections(8), None), {"loss": print, "batch_size": 32}, 8),
        ([rows(3 + row, 2) for row in range(6)], {"step": print}, 6),
        ([rows(7, 2)] * 6, {"step": print, "batch_size": 6}, 6),
        ((([rows(16, 4), rows(16, 4)],), rows(16)), {"loss": print, "batch_size": 2}, 16),  # two views
        (((rows(90, 4), rows(2, 300), rows(90)), rows(6)), {"loss": print, "batch_size": 6}, 6),  # graphs
        (((rows(64, 4), rows(9, 9)), rows(64)), {"loss": print, "batch_size": 9}, 64),  # a shared mask
        ((rows(20, 6, 4), rows(6)), {"loss": print, "batch_size": 6}, 6),  # time comes first
        ((rows(8, 5), rows(40)), {"loss": print, "batch_size": 8}, 8),
        ((["a b", "c", "d"], rows(3)), {"step": print}, 3),
        ((rows(20, 4), rows(7)), {"loss": print, "samples": lambda batch: len(batch[1])}, 7),
    ],
)
def test_samples_are_counted(batch, task, samples):
    assert first(batch, **task).samples == samples


def test_a_short_last_batch_is_counted_as_the_first_was():
    graphs = [((rows(90, 4), rows(2, 300)), rows(count)) for count in (6, 2)]
    feed = Feed(Task(None, graphs, print, batch_size=6), np.array)
    assert [next(feed).samples, next(feed).samples] == [6, 2]


@pytest.mark.parametrize(
    ("batch", "task", "message"),
    [
        ((rows(20, 4), rows(7)), {"loss": print, "batch_size": 32}, r"7 or 20 samples.*Task\(samples="),
        ([rows(7, 2)] * 6, {"step": print}, r"6 or 7 samples.*Task\(samples="),
        (rows(5, 2), {"step": print, "samples": lambda batch: batch.shape}, "whole number"),
        (rows(5, 2), {"loss": print}, r"Task\(step="),
        ((rows(5, 2), rows(5)), {"forward": lambda x: None}, r"Task\(loss="),
        ({"a": rows(5)}, {"forward": lambda x, y: None}, r"takes \(x, y\).*keywords a.*Task\(step="),
    ],
)
def test_a_batch_that_does_not_fit_names_the_argument_that_would_mend_it(batch, task, message):
    with pytest.raises(TaskError, match=message):
        first(batch, **task)


def test_tokens_are_counted_without_the_padding():
    ids, mask = rows(2, 4, dtype=int), np.array([[1, 1, 1, 1], [1, 0, 0, 0]])
    assert first({"input_ids": ids, "attention_mask": mask}).tokens == 5
    assert first(({"input_ids": ids}, ids), loss=print).tokens == 8
    assert first((ids, ids), loss=print).tokens == 0
    assert first((mask, ids), loss=print, tokens=lambda batch: batch[0].sum()).tokens == 5


def test_a_framework_is_timed_on_the_batches_that_an_engine_is():
    data = [{"input_ids": np.full((1, 8), n), "attention_mask": np.arange(8)[None] < n} for n in range(1, 9)]
    held, whole = (Feed(Task(print, data), np.asarray, training=False) for _ in range(2))
    held.hold()
    engines = split(whole.take()).calibration[:HELD_BATCHES]
    assert [batch.tokens for batch in held.take()] == [batch.tokens for batch in engines] == [1, 3, 5]
