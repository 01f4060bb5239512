"""The commands that trace a step for a forecast. Each changes its worker for good."""

import gc
import inspect
from collections import Counter
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any

from ampbench.errors import TaskError
from ampbench.messages.forecasts import StepTrace
from ampbench.protocols.framework import Setting
from ampbench.worker.scripts.script import Script
from ampbench.worker.session import Session

# The worker's core imports no framework.
LOG = "ampbench.worker.frameworks.torch.forecast.step_log:StepLog"
FAKES = "ampbench.worker.frameworks.torch.forecast.fakes:fake_weights"
REPEATS = "ampbench.worker.frameworks.torch.forecast.repeats:RepeatedCalls"
# A builder that has this argument is told that only its weights' shapes matter.
FOR_FORECAST = "for_forecast"
MOST_STEPS = 40  # of which a loss scaler may skip many


def trace_model(session: Session, setting: Setting, fake: bool) -> StepTrace:
    """One worker can trace every precision, which saves importing the model's libraries again."""
    gc.collect()  # the last precision's model
    session.open(setting)
    log, build = resolve_name(LOG)(fake), session.builder.builder
    if FOR_FORECAST in inspect.signature(build).parameters:
        build = partial(build, **{FOR_FORECAST: True})
    task = replace(session.builder, adapter=session.adapter, builder=build).task()
    return traced_step(log, session.adapter.stepper(task))


def traced_step(log: Any, stepper: Any) -> StepTrace:
    listed = [] if stepper.feed.prepared.live_data else stepper.feed.take()
    log.hold([list(stepper.model.parameters()), [batch[:3] for batch in listed]])
    if stepper.training:
        log.settle(stepper)
    log.begin_step()
    with log:
        samples = stepper.step()
    return log.trace(samples, next(stepper.feed).sample_shape)  # type: ignore[no-any-return]


def use_fake_weights(session: Session) -> None:
    """This is for the first look at a script, which needs only its inputs' shapes."""
    resolve_name(FAKES)().mode.is_between_steps = lambda: True
    resolve_name(REPEATS)(operators=Counter(), hold=list)


def trace_script(session: Session, fake: bool) -> StepTrace:
    """The first update makes the optimizer's state. One of the next two may hold an evaluation."""
    log, script = resolve_name(LOG)(fake, session.setting.device_kind != "cpu"), Script(session)
    log.follow(script.clock)
    traces: list[StepTrace] = []
    while len(traces) < 3 and len(script.clock.steps) < MOST_STEPS:
        log.begin_step()
        script.process.within = log
        if not (taken := script.take(1)):
            break
        if not taken[0].skipped:
            traces.append(log.trace(taken[0].samples, ()))
    script.require(2)
    if len(traces) < 2:
        raise TaskError("Its gradients overflowed in nearly every step. ampbench check finds out why.")
    # An epoch's last batch may be short.
    return min(traces[1:], key=lambda trace: (-trace.samples, sum(alike.count for alike in trace.operators)))
