"""Takes a model's real steps for an audit."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from time import perf_counter

import numpy as np

from ampbench.messages.audits import RealSteps
from ampbench.messages.training import Course
from ampbench.protocols.auditable import Array, AuditableTask, past_warm_up, untimed
from ampbench.protocols.precision import FORMATS
from ampbench.worker.audit.distance import rounded
from ampbench.worker.audit.following import Follower, Take, Taken
from ampbench.worker.timing import MAX_SKIPPED_WARMUP_STEPS, SETTLED_STEPS, skipped_steps

STEPS, STEP_SECONDS = 8, 3.0  # this many, unless they take longer than that
FP32_BITS = 24
FEW_MACS = 3_000_000  # in a step. With fewer, a CPU's own 16-bit kernels beat any way round them
MOST_STEPS = 64  # for an optimizer that accumulates, and so moves no weight in its first steps


class Training:
    """A model's real steps, from given weights."""

    def __init__(
        self, auditable: AuditableTask, weights: dict[str, Array], follow: Callable[[Take], Follower]
    ) -> None:
        auditable.load(weights)
        self._auditable, self._weights, self.follower = auditable, weights, follow(self._take)
        self._first = self.health = auditable.stepper.check()
        self.moved_shares: dict[str, float] = {}  # of each trainable tensor, in the first steps
        self.is_settled = self._has_stopped = False

    def take_first_steps(self, is_training: bool, bits: int = FP32_BITS) -> None:
        """A weight has moved only if it moved by more than rounding to `bits`."""
        auditable, taken, wanted, ends = self._auditable, self.follower.taken, STEPS, math.inf
        with untimed(auditable), past_warm_up(auditable):
            while not self.is_settled and sum(step.skipped for step in taken) < MAX_SKIPPED_WARMUP_STEPS:
                if not self.follower.step():
                    self._has_stopped = True
                    return
                ends = min(ends, perf_counter() + STEP_SECONDS)  # counted after the first, which compiles
                is_clean = [step.skipped for step in taken[-SETTLED_STEPS:]] == [False] * SETTLED_STEPS
                if is_clean and (len(taken) >= wanted or perf_counter() > ends):
                    moved = self.moved_shares = (
                        _moved_shares(auditable, self._weights, bits) if is_training else {}
                    )
                    self.is_settled = not moved or any(moved.values()) or len(taken) >= MOST_STEPS
                    wanted, ends = len(taken) + STEPS, math.inf

    def keep_watching(self, macs: int) -> None:
        """`macs` are a step's."""
        if self.is_settled:
            with untimed(self._auditable) if macs >= FEW_MACS else nullcontext():
                self.follower.keep_watching()

    def finish(self) -> tuple[RealSteps, Course]:
        (steps, course), first_scale = self.follower.finish(), self._first.loss_scale
        return replace(
            steps,
            scale_settled=steps.scale_settled and (self.is_settled or self._has_stopped),
            loss_scales=[*([] if first_scale is None else [first_scale]), *(steps.loss_scales or ())],
            weights_moved=any(self.moved_shares.values()) if self.moved_shares else None,
        ), course

    def _take(self, within: AbstractContextManager[object]) -> Taken:
        with within:
            self._auditable.stepper.step()
        before, self.health = self.health, self._auditable.stepper.check()
        return Taken(self.health, bool(skipped_steps(before, self.health, 1)))


def _moved_shares(auditable: AuditableTask, before: dict[str, Array], bits: int) -> dict[str, float]:
    after, shares = auditable.weights(), {}
    for name in (name for name in auditable.trainable() if name in before and before[name].size):
        changed = after[name] != before[name]
        if bits < FP32_BITS:
            held = max(bits, FORMATS["bf16"].bits)  # a narrower format only rounds a weight as it is used
            changed &= after[name] != rounded(before[name], held)
        shares[name] = np.count_nonzero(changed) / changed.size
    return shares
