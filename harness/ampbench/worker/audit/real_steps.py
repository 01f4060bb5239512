"""Real steps, which show the loss scale's history and whether the weights move."""

import math
from time import perf_counter

import numpy as np

from ampbench.messages.audits import RealSteps
from ampbench.protocols.auditable import Array, AuditableTask, past_warm_up
from ampbench.worker.audit.distance import rounded
from ampbench.worker.timing import MAX_SKIPPED_WARMUP_STEPS, SETTLED_STEPS, skipped_steps

STEPS, STEP_SECONDS = 8, 3.0  # this many, unless they take longer than that
FP32_BITS = 24
MOST_STEPS = 64  # for an optimizer that accumulates, and so moves no weight in its first steps


def take_steps(
    auditable: AuditableTask, weights: dict[str, Array], training: bool, bits: int = FP32_BITS
) -> tuple[RealSteps, dict[str, float]]:
    """Also gives the share of each trainable tensor that moved by more than rounding to `bits`."""
    auditable.load(weights)
    stepper = auditable.stepper
    history = [stepper.check()]
    skipped = clean = 0
    wanted, ends = STEPS, math.inf
    moved: dict[str, float] = {}
    with past_warm_up(auditable):
        while True:
            stepper.step()
            history.append(stepper.check())
            ends = min(ends, perf_counter() + STEP_SECONDS)  # counted after the first, which compiles
            was_skipped = skipped_steps(history[-2], history[-1], 1)
            skipped, clean = skipped + was_skipped, 0 if was_skipped else clean + 1
            if not history[-1].finite or skipped >= MAX_SKIPPED_WARMUP_STEPS:
                break
            if (len(history) > wanted or perf_counter() > ends) and clean >= SETTLED_STEPS:
                moved = _moved_shares(auditable, weights, bits) if training else {}
                if not moved or any(moved.values()) or len(history) > MOST_STEPS:
                    break
                wanted, ends = len(history) - 1 + STEPS, math.inf
    steps = RealSteps(
        steps=len(history) - 1,
        skipped_steps=skipped,
        steps_finite=history[-1].finite,
        scale_settled=clean >= SETTLED_STEPS,
        loss_scales=[health.loss_scale for health in history if health.loss_scale is not None],
        weights_moved=any(moved.values()) if moved else None,
    )
    return steps, moved


def _moved_shares(auditable: AuditableTask, before: dict[str, Array], bits: int) -> dict[str, float]:
    after, shares = auditable.weights(), {}
    for name in (name for name in auditable.trainable() if name in before and before[name].size):
        changed = after[name] != before[name]
        if bits < FP32_BITS:
            changed &= after[name] != rounded(before[name], bits)
        shares[name] = np.count_nonzero(changed) / changed.size
    return shares
