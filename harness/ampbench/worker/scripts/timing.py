"""The commands that survey a script and time it."""

import math
import time
from contextlib import suppress
from dataclasses import replace

from ampbench.messages.scripts import ScriptSurvey
from ampbench.messages.timing import Block, Built, Calls, WarmUp
from ampbench.worker.scripts.process import ScriptProcess, Step
from ampbench.worker.scripts.script import Script
from ampbench.worker.session import Session
from ampbench.worker.timed_model import TimedModel
from ampbench.worker.timing import MOST_CALLS, Agree, TimedLoop, if_finite

FEWEST_STEPS = 4
SURVEYED_STEPS = 3
# A script that has made no optimizer after this many model calls, or seconds of them, is taken to infer.
INFERRING_CALLS, INFERRING_SECONDS = 200, 10.0


class ScriptEnded(Exception):
    pass


class ScriptLoop(TimedLoop):
    """The script's own clock times each block, since it alone knows what to leave out."""

    def __init__(self, script: Script) -> None:
        self.script = script
        super().__init__(script)

    def block(self, steps: int) -> Block:
        if not (taken := self.script.take(steps)):
            raise ScriptEnded
        return self.block_of(taken)

    def block_of(self, steps: list[Step]) -> Block:
        health = self._health = self.script.hooks.health()
        return Block(
            steps=len(steps),
            samples=sum(step.samples for step in steps),
            seconds=sum(step.seconds for step in steps),
            finite=health.finite,
            loss=if_finite(health.loss),
            loss_scale=health.loss_scale,
            skipped_steps=sum(step.skipped for step in steps),
        )

    def measure(self, seconds: float, agree: Agree = float) -> list[Block]:
        """What was timed before the script ended is kept."""
        blocks, ends = [], time.perf_counter() + seconds
        with suppress(ScriptEnded):
            blocks += super().measure(0) if not seconds else [self.block(self._block_steps)]
            while time.perf_counter() < ends:
                blocks.append(self.block(self._block_steps))
        return blocks


class TimedScript(TimedModel):
    loop: ScriptLoop

    def __init__(self, script: Script) -> None:
        self.script, self.stepper, self.loop = script, script, ScriptLoop(script)
        self._has_been_timed = False

    def warm_up(self, seconds: float, block_seconds: float) -> WarmUp:
        steps = self.script.clock.steps
        with suppress(ScriptEnded):
            super().warm_up(seconds, block_seconds)
        return WarmUp(
            first_step_seconds=steps[0].seconds,
            warmup_seconds=sum(step.seconds for step in steps),
            warmup_steps=len(steps),
            warmup_skipped_steps=sum(step.skipped for step in steps),
            batch_size=self.script.hooks.survey().batch_size,
            input_shape=self.script.hooks.health().input_shape,
        )

    def measure(self, phase: str, seconds: float, signals: str) -> list[Block]:
        """Gives none once the script has ended. If that was in warm-up, its steps' second half counts."""
        blocks = self.loop.measure(seconds)
        if not blocks and not self._has_been_timed:
            self.script.require(FEWEST_STEPS)
            steps = self.script.clock.steps
            blocks = [self.loop.block_of(steps[len(steps) // 2 :])]
        self._has_been_timed = True
        ended_after = len(self.script.clock.steps) if self.script.process.ended else None
        return [replace(block, ended_after=ended_after) for block in blocks]

    def time_calls(self, seconds: float) -> Calls:
        """A call lasts from a step's first model call to its end."""
        self.script.clock.waits_for_device, last = True, self.script.clock.steps[-1]
        steps = self.script.take(min(math.ceil(seconds / last.seconds), MOST_CALLS))
        return Calls(latencies=[round(step.seconds - step.waiting, 7) for step in steps])


def prepare_script(session: Session) -> Built:
    """Runs it through its first step."""
    started, script = time.perf_counter(), Script(session, session.held(ScriptProcess))
    if not (first := script.take(1)):
        script.require(FEWEST_STEPS)
    session.hold(TimedScript(script))
    seconds = time.perf_counter() - started - first[0].seconds
    settings = session.adapter.settings()
    return Built(live_data=script.hooks.has_loader, build_seconds=seconds, settings=settings)


def survey_script(session: Session) -> ScriptSurvey:
    """With no mode in the Setting, model calls count as steps until the script makes an optimizer."""
    script, calls, seconds, trained = Script(session, session.held(ScriptProcess)), 0, 0.0, 0
    hooks, is_told_to_infer = script.hooks, session.setting.mode == "infer"
    try:
        while (
            trained < SURVEYED_STEPS
            and calls < INFERRING_CALLS
            and (calls < SURVEYED_STEPS or seconds < INFERRING_SECONDS)
        ):
            if not (taken := script.take(1)):
                break
            if hooks.has_optimizer or is_told_to_infer:
                trained += 1
            else:
                calls, seconds = calls + 1, seconds + taken[0].seconds
    except Exception:
        if not hooks.survey().own_format or not hooks.model_calls:
            raise
        return hooks.survey()  # its own AMP may be at fault, and the other precisions may run
    if not trained and (hooks.has_optimizer or not calls):
        script.clock.steps.clear()
        script.require(1)
    return hooks.survey()
