"""The timed loop and the feed, against a clock that only the stepper moves."""

from dataclasses import dataclass

import numpy as np
import pytest

from ampbench import Task
from ampbench.errors import TaskError
from ampbench.protocols.task import Health, Prepared
from ampbench.worker import timing
from ampbench.worker.data.feed import Feed
from ampbench.worker.data.nesting import outputs_are_finite


class QueuedDevice:
    """Steps return at once, and their time passes when the device is waited for."""

    def __init__(self, overflows=(), warmup_steps=1):
        self.now, self.queued, self.steps, self.scale = 0.0, 0.0, 0, 65536.0
        self.overflows, self.warmup_steps = overflows, warmup_steps

    def prepare(self):
        return Prepared(warmup_steps=self.warmup_steps)

    def step(self):
        self.steps += 1
        self.queued += 9.0 if self.steps == 1 else 0.0625
        self.scale /= 2 if self.steps in self.overflows else 1
        return 8

    def synchronise(self):
        self.now, self.queued = self.now + self.queued, 0.0

    def check(self):
        self.now += 0.5
        return Health(loss_scale=self.scale)


@pytest.fixture
def warmed(monkeypatch):
    def warm(device):
        monkeypatch.setattr(timing, "perf_counter", lambda: device.now)
        loop = timing.TimedLoop(device)
        return loop, loop.warm_up(seconds=0.01, block_seconds=0.25)

    return warm


def test_blocks_hold_the_device_time_and_neither_warm_up_nor_checks(warmed):
    loop, warm_up = warmed(QueuedDevice())
    assert warm_up.first_step_seconds == 9.0
    blocks = loop.measure(3.0)
    assert [(block.steps, block.samples, block.seconds) for block in blocks] == [(4, 32, 0.25)] * 4


def test_a_turn_starts_with_untimed_steps_if_they_are_short(warmed, monkeypatch):
    for lead_in, untimed in ((0.015, 0), (0.13, 2)):
        monkeypatch.setattr(timing, "LEAD_IN_SECONDS", lead_in)
        loop, warm_up = warmed(device := QueuedDevice())
        (block,) = loop.measure(0)
        assert (block.steps, block.seconds) == (4, 0.25)
        assert device.steps - warm_up.warmup_steps - block.steps == untimed


def test_warm_up_lasts_until_the_loss_scale_settles(warmed):
    loop, warm_up = warmed(QueuedDevice(overflows=range(1, 9)))
    assert warm_up.warmup_skipped_steps == 8
    assert loop.measure(0)[0].skipped_steps == 0


def test_a_scale_that_never_settles_ends_warm_up_and_is_counted(warmed):
    loop, _ = warmed(QueuedDevice(overflows=range(10_000)))
    (block,) = loop.measure(0)
    assert block.skipped_steps == block.steps


def test_warm_up_uses_up_prefetched_batches(warmed):
    _, warm_up = warmed(QueuedDevice(warmup_steps=50))
    assert warm_up.warmup_steps > 50


@pytest.mark.parametrize(
    ("before", "after", "skipped"),
    [
        ((1024, 5), (1024, 15), 0),
        ((1024, 5), (128, 2), 3),
        ((1024, 1995), (2048, 5), 0),
        ((1024, 1995), (1024, 3), 1),  # doubled, then halved
        ((1e-45, 0), (0.0, 0), 10),
    ],
)
def test_skipped_steps_are_read_from_the_scale(before, after, skipped):
    before, after = (Health(loss_scale=scale, clean_steps=clean) for scale, clean in (before, after))
    assert timing.skipped_steps(before, after, steps=10) == skipped


def pair(samples):
    return np.ones((samples, 3)), np.ones(samples)


def test_a_list_is_placed_once_and_short_batches_count_as_they_are():
    placed = []
    feed = Feed(Task(None, [pair(4), pair(4), pair(1), pair(4)]), lambda array: placed.append(array) or array)
    assert [next(feed).samples for _ in range(6)] == [4, 4, 1, 4, 4, 4]
    assert len(placed) == 8
    assert feed.prepared == Prepared(live_data=False, warmup_steps=3)


def test_another_iterable_is_read_live_and_again():
    feed = Feed(Task(None, (pair(2), pair(3))), np.asarray)
    assert [next(feed).samples for _ in range(3)] == [2, 3, 2]
    assert feed.prepared.live_data


def test_inputs_may_be_positional_or_keywords_and_samples_may_lie_on_another_axis():
    x = np.ones((7, 2, 5))
    feed = Feed(Task(None, [((x, x), None), ({"flag": True, "x": x}, None)], batch_axis=1), np.asarray)
    positional, keywords = next(feed), next(feed)
    assert (len(positional.args), positional.samples, positional.sample_shape) == (2, 2, (7, 5))
    assert (keywords.args, list(keywords.kwargs), keywords.samples) == ((), ["flag", "x"], 2)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "empty list"),
        ((), "no batch"),
        (None, "NoneType"),
        (pair(2), "pairs; it gave a ndarray"),
        ([(1, 2, 3)], "tuple of 3"),
        ([("text", 0)], "No input is a tensor"),
        (iter([pair(2)]), "cannot be read again"),
    ],
)
def test_unusable_data_is_named(data, message):
    with pytest.raises(TaskError, match=message):
        feed = Feed(Task(None, data, np.subtract), np.asarray)
        next(feed), next(feed)


@dataclass(frozen=True)
class Outputs:
    scores: object


@pytest.mark.parametrize(
    ("value", "finite"), [(1.0, True), (-np.inf, True), (np.inf, False), (np.nan, False)]
)
def test_outputs_are_checked_wherever_they_are_nested_and_a_mask_passes(value, finite):
    assert outputs_are_finite({"a": [Outputs(np.array([0.0, value]))], "b": None}, np.asarray) == finite
