"""What the recorder makes of a training's figures, and the calls that `launch` refuses."""

import json
import math
import random
from pathlib import Path

import pytest

from ampbench import UsageError
from ampbench.messages.faults import FORWARD, Fault, Place
from ampbench.protocols.kept_lines import kept_line
from ampbench.studies import studies
from ampbench.worker.launch.log import MOST_INCIDENTS, MOST_PEAKS, MOST_STRETCHES, FlightLog, Reading
from support import request


def flown(losses, skipped=lambda step: False, scale=None):
    log = FlightLog(Path())
    for step, loss in enumerate(losses, start=1):
        log.add(Reading(step, 0.01, loss, math.inf if skipped(step) else 1.0, scale, skipped(step), [], step))
    return log.flight


def found(flight):
    return [(incident.kind, incident.step, incident.steps) for incident in flight.incidents]


def test_its_size_has_a_limit_and_its_totals_stay_exact():
    flight = flown(math.nan if step % 200 == 0 else 2.0 for step in range(1, 20_001))
    stretches = flight.stretches
    assert MOST_STRETCHES // 2 <= len(stretches) <= MOST_STRETCHES and stretches[-1].last_step == 20_000
    assert (sum(one.steps for one in stretches), sum(one.loss_sum for one in stretches)) == (20_000, 39_800)
    assert (len(flight.incidents), flight.unlisted_incidents) == (MOST_INCIDENTS, 100 - MOST_INCIDENTS)


@pytest.mark.parametrize(
    "loss",
    [
        lambda step, draw: 10 / step**0.5 + draw.gauss(0, 0.2),
        lambda step, draw: draw.gauss(0, 1),  # a policy's
        lambda step, draw: draw.expovariate(1),  # of one sample a step
        lambda step, draw: 2 * 0.97**step + 0.2 * (draw.random() < 0.002),  # learnt by heart, but for a few
    ],
)
def test_a_healthy_loss_has_no_spike(loss):
    draw = random.Random(0)
    assert found(flown(loss(step, draw) for step in range(1, 5000))) == []


def test_a_spike_is_found_and_does_not_hide_the_nan_that_follows():
    losses = [10 / step**0.2 for step in range(1, 300)] + [9.0, 3.0, math.nan, 50.0, math.nan]
    assert found(flown(losses)) == [("spike", 300, 1), ("not-finite", 302, 3)]


def test_a_sum_of_more_losses_is_no_spike():
    log = FlightLog(Path())
    for step, passes in enumerate([1] * 50 + [4] * 50, start=1):
        log.add(Reading(step, 0.01, 1.0 * passes, 1.0, None, False, [], 0, passes))
    assert found(log.flight) == []


def test_a_scaler_may_skip_steps_to_find_its_scale_but_not_in_a_long_run():
    assert found(flown([1.0] * 100, lambda step: step <= 16 or step % 20 == 0, 1024)) == []
    assert found(flown([1.0] * 100, lambda step: step > 50, 1024)) == [("skipped-steps", 60, 41)]


@pytest.mark.parametrize(
    ("peak", "warns"),
    [
        (lambda step, draw: 30.0 * step, True),
        (lambda step, draw: draw.uniform(4000, 9000), False),
        (lambda step, draw: 0.001 * step, False),
    ],
)
def test_the_warning_comes_before_the_overflow_and_only_for_a_trend(peak, warns):
    log, draw = FlightLog(Path()), random.Random(0)
    for step in range(1, 2000, 8):
        log.add_peaks([Fault("peak", FORWARD, Place("a"), peak(step, draw), step=step)])
    flight = log.flight
    assert bool(flight.rising_peak) == warns and len(flight.peaks) == MOST_PEAKS
    if warns:
        assert flight.rising_peak.step < 200 and flight.step_of_overflow == pytest.approx(
            65504 / 30, rel=0.01
        )


@pytest.mark.parametrize(
    ("targets", "options", "message"),
    [
        (["cnn"], {}, "takes one script"),
        ([], {}, "takes one script"),
        (["train.py"], {"precision": "fp16,bf16"}, "one precision"),
        (["train.py"], {"precision": "int8"}, "Unknown precision"),
        (["train.py"], {"precision": "bf16", "recipe": "recipe.json"}, "a recipe for fp16"),
        (["train.py"], {"recipe": "recipe.json"}, "that line has changed"),
    ],
)
def test_a_wrong_call_is_refused(targets, options, message):
    Path("train.py").write_text("print(1)\n")
    recipe = {"precision": "fp16", "keep_fp32": [], "lines": [kept_line("train.py", 1)._asdict()]}
    Path("recipe.json").write_text(json.dumps(recipe))
    Path("train.py").write_text("print(2)\n" if "changed" in message else "import sys\nprint(1)\n")
    with pytest.raises(UsageError, match=message):
        studies()["launch"].plan(request(*targets, study="launch", **options))
