"""The commands that audit a script: each worker records its steps, and one then compares the recordings."""

import math
import pickle
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from time import perf_counter

import numpy as np

from ampbench.messages.audits import Census, Errors, Finiteness, Predictions, RealSteps, Updates
from ampbench.messages.faults import FORWARD, Watched
from ampbench.messages.scripts import ScriptAudit, UpdateSize
from ampbench.worker.audit import numerics
from ampbench.worker.audit.distance import Distance
from ampbench.worker.audit.predictions import compare_predictions
from ampbench.worker.audit.real_steps import STEP_SECONDS, STEPS, stuck_weights
from ampbench.worker.diagnosis.tracker import FaultTracker
from ampbench.worker.scripts.process import ScriptProcess
from ampbench.worker.scripts.protocols import Recording
from ampbench.worker.scripts.script import Script
from ampbench.worker.session import Session
from ampbench.worker.timing import SETTLED_STEPS

# From 2^16 a scale falls to 1 in 16 steps. A script's own scaler is followed for longer, unless it holds
# still.
SETTLING_STEPS, MOST_STEPS, STEADY_STEPS = 20, 40, 10


@dataclass(frozen=True, kw_only=True)
class Recorded(Census, RealSteps, ScriptAudit):
    pass


@dataclass(frozen=True, kw_only=True)
class Compared(Errors, Finiteness, Predictions, Updates, UpdateSize):
    pass


def record_script(session: Session, path: str, wanted: list[int] | None, bits: int | None) -> Recorded:
    recording = Recording(None if wanted is None else tuple(wanted), bits)
    script = Script(session, session.held(ScriptProcess), recording)
    hooks, steps, scales, ends, finite = script.hooks, script.clock.steps, [], math.inf, True
    while len(steps) < MOST_STEPS and script.take(1):
        health = hooks.health()
        scales += [] if health.loss_scale is None else [health.loss_scale]
        finite = health.finite
        if not recording.is_complete:
            continue
        ends = min(ends, perf_counter() + STEP_SECONDS)
        is_enough = len(steps) >= max(recording.seen, default=0) + STEPS or perf_counter() > ends
        is_steady = (
            not hooks.own_loop()
            or not scales
            or (len(scales) > STEADY_STEPS and len(set(scales[-STEADY_STEPS:])) == 1)
        )
        if (
            bits
            or not finite
            or (is_enough and is_steady and not any(step.skipped for step in steps[-SETTLED_STEPS:]))
        ):
            break
    script.require(1)
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(pickle.dumps(recording))
    late, is_training = steps[SETTLING_STEPS:], session.setting.mode == "train"
    return Recorded(
        **vars(hooks.census()),
        steps=len(steps),
        skipped_steps=sum(step.skipped for step in steps),
        steps_finite=finite,
        scale_settled=len(steps) < MOST_STEPS or not all(step.skipped for step in late),
        loss_scales=scales,
        weights_moved=any(recording.moved_shares.values())
        if is_training and recording.moved_shares
        else None,
        own_loop=hooks.own_loop(),
        compared_steps=tuple(recording.seen),
        late_steps=len(late),
        late_skipped_steps=sum(step.skipped for step in late),
    )


def watch_script(session: Session, steps: int) -> Watched:
    """Every operator of its forward passes, until a result is not finite."""
    tracker = FaultTracker()
    script = Script(session, session.held(ScriptProcess), Recording(wanted=()), tracker)
    while len(script.clock.steps) < steps and script.take(1) and script.hooks.health().finite:
        tracker.latest.clear()
    silent = [fault for fault in tracker.silent if fault.phase == FORWARD]
    return Watched(watched=True, forward_fault=tracker.latest.get(FORWARD), silent_faults=silent)


def compare_recordings(session: Session, path: str, baseline: str | None, rounded: str | None) -> Compared:
    """`rounded` is the baseline's recording with rounded weights and inputs.

    Without it, no error is excused.
    """
    own, theirs, moved = map(_recording_at, (path, baseline, rounded or baseline))
    numbers = [number for number in own.seen if number in theirs.seen]
    if not numbers:
        return Compared(**vars(numerics.finiteness(list(own.seen.values()), [None] * len(own.seen))))
    seen, references = ([each.seen[number] for number in numbers] for each in (own, theirs))
    sensitivity = Distance()
    for number in numbers:
        sensitivity.add(moved.seen.get(number, theirs.seen[number]), theirs.seen[number])
    finite = replace(numerics.finiteness(seen, references), batches=0)  # they are among the steps
    pairs = [(ours.predicted, reference.predicted) for ours, reference in zip(seen, references, strict=True)]
    sizes = {name: np.broadcast_to(0, size) for name, size in own.sizes.items()}
    # After a skipped step, an optimizer's state is no longer the baseline's.
    norms = [[each.update_norms.get(number, 0) for number in numbers] for each in (own, theirs)]
    is_comparable = numbers == list(range(1, len(numbers) + 1)) and fmean(norms[1])
    parts = (
        finite,
        numerics.errors(seen, references, sensitivity),
        compare_predictions(pairs) if finite.outputs_finite else Predictions(),
        stuck_weights(own.narrow_weights, sizes, own.moved_shares, theirs.moved_shares),
        UpdateSize(update_ratio=fmean(norms[0]) / fmean(norms[1]) if is_comparable else None),
    )
    return Compared(**{name: value for part in parts for name, value in vars(part).items()})


def _recording_at(path: str | None) -> Recording:
    return pickle.loads(Path(path).read_bytes()) if path else Recording()
