"""Records a script. It runs once in a worker, so each recording takes a fresh one."""

import math
from contextlib import AbstractContextManager
from dataclasses import replace
from time import perf_counter
from typing import Any

from ampbench.messages.audits import Arithmetic, Comparison, DistinctInputs, RealSteps
from ampbench.messages.faults import Watched
from ampbench.messages.training import Horizon
from ampbench.worker.audit.comparison import compare
from ampbench.worker.audit.distance import Distance
from ampbench.worker.audit.following import Follower, Taken
from ampbench.worker.audit.recording import Recording
from ampbench.worker.audit.training import STEP_SECONDS, STEPS
from ampbench.worker.scripts.protocols import StepCapture
from ampbench.worker.scripts.script import Script
from ampbench.worker.session import Session
from ampbench.worker.timing import SETTLED_STEPS

# A script's own scaler is followed for so many steps at most, unless it is steady for so many.
MOST_STEPS, STEADY_STEPS = 40, 10


def record_script(
    session: Session, path: str, wanted: list[int] | None, bits: int | None, exact: bool, horizon: Horizon
) -> tuple[Arithmetic, RealSteps, Comparison, Watched, dict[str, Any]]:
    """With `bits`, its weights and inputs are rounded to so many. With `exact`, its casts give fp32."""
    capture, started = StepCapture(None if wanted is None else tuple(wanted), bits, exact), perf_counter()
    script, recording = Script(session, capture), capture.recording

    def take(within: AbstractContextManager[object]) -> Taken | None:
        is_held, script.process.within = not capture.is_complete, within
        steps = script.take(1)
        return Taken(script.hooks.health(), steps[0].skipped, is_held) if steps else None

    follower, ends = Follower(take, script.hooks.probe(), horizon, started), math.inf
    while goes_on := follower.step():
        if capture.is_complete:
            ends, last = min(ends, perf_counter() + STEP_SECONDS), max(recording.seen, default=0) + STEPS
            is_enough = bits or len(follower.taken) >= last or perf_counter() > ends
            if len(follower.taken) >= MOST_STEPS or (is_enough and _is_settled(follower.taken, script)):
                break
    if goes_on:
        follower.keep_watching()
    script.require(1)
    counted, rows = script.hooks.arithmetic(), [seen.input_rows for seen in recording.seen.values()]
    if all(len(of_a_step) == counted.batch_size for of_a_step in rows):  # or its rows are not its samples
        recording.inputs = DistinctInputs(len(set().union(*rows)), "input")
    recording.write(path)
    (steps, course), moved = follower.finish(), recording.moved_shares
    steps = replace(
        steps,
        weights_moved=any(moved.values()) if moved and session.setting.mode == "train" else None,
        compared_steps=tuple(recording.seen),
    )
    more = {"own_loop": script.hooks.own_loop(), "course": course}
    return counted, steps, compare(recording), follower.watched, more


def _is_settled(taken: list[Taken], script: Script) -> bool:
    scales = [step.health.loss_scale for step in taken if step.health.loss_scale is not None]
    is_changing = scales and (len(scales) <= STEADY_STEPS or len(set(scales[-STEADY_STEPS:])) > 1)
    return not (script.hooks.own_loop() and is_changing) and not any(
        step.skipped for step in taken[-SETTLED_STEPS:]
    )


def compare_recordings(
    session: Session, path: str, baseline_path: str, rounded_path: str | None
) -> Comparison:
    """The last recording is the baseline's with rounded weights and inputs. Only that excuses an error."""
    own, baseline = Recording.read(path), Recording.read(baseline_path)
    rounded = Recording.read(rounded_path) if rounded_path else baseline
    baseline.sensitivity[0] = Distance(rounded.beside(baseline))
    return compare(own, baseline)
