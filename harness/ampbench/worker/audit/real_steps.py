"""Real steps, which show the loss scale's history and whether the weights move."""

import math
from contextlib import nullcontext
from time import perf_counter

import numpy as np

from ampbench.messages.audits import RealSteps
from ampbench.protocols.auditable import Array, AuditableTask, HasSchedule
from ampbench.worker.timing import MAX_SKIPPED_WARMUP_STEPS, SETTLED_STEPS, skipped_steps

STEPS, STEP_SECONDS = 8, 3.0  # this many, unless they take longer than that
MOST_STEPS = 64  # for an optimizer that accumulates, and so moves no weight in its first steps


def take_steps(auditable: AuditableTask, weights: dict[str, Array], training: bool) -> RealSteps:
    """From these weights."""
    auditable.load(weights)
    stepper = auditable.stepper
    history = [stepper.check()]
    skipped = clean = 0
    wanted, ends, moved = STEPS, math.inf, None
    with auditable.past_warm_up() if isinstance(auditable, HasSchedule) else nullcontext():
        while True:
            stepper.step()
            history.append(stepper.check())
            ends = min(ends, perf_counter() + STEP_SECONDS)  # counted after the first, which compiles
            was_skipped = skipped_steps(history[-2], history[-1], 1)
            skipped, clean = skipped + was_skipped, 0 if was_skipped else clean + 1
            if not history[-1].finite or skipped >= MAX_SKIPPED_WARMUP_STEPS:
                break
            if (len(history) > wanted or perf_counter() > ends) and clean >= SETTLED_STEPS:
                moved = _any_moved(auditable, weights) if training else None
                if moved is not False or len(history) > MOST_STEPS:
                    break
                wanted, ends = len(history) - 1 + STEPS, math.inf
    return RealSteps(
        steps=len(history) - 1,
        skipped_steps=skipped,
        steps_finite=history[-1].finite,
        scale_settled=clean >= SETTLED_STEPS,
        loss_scales=[health.loss_scale for health in history if health.loss_scale is not None],
        weights_moved=moved,
    )


def _any_moved(auditable: AuditableTask, before: dict[str, Array]) -> bool:
    after = auditable.weights()
    return any(not np.array_equal(before.get(name, ()), after[name]) for name in auditable.trainable())
