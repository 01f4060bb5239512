"""The commands that trace a step for a forecast. Each changes its worker for good."""

import inspect
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any

from ampbench.errors import TaskError
from ampbench.messages.forecasts import StepTrace
from ampbench.worker.scripts.script import Script
from ampbench.worker.session import Session

LOG = "ampbench.worker.frameworks.torch.forecast.step_log:StepLog"
# A builder that has this argument is told that only its weights' shapes matter.
FOR_FORECAST = "for_forecast"
MOST_STEPS = 40  # of which a loss scaler may skip many


def trace_model(session: Session, fake: bool) -> StepTrace:
    log, builder = resolve_name(LOG)(fake), session.builder
    if FOR_FORECAST in inspect.signature(builder.builder).parameters:
        builder = replace(builder, builder=partial(builder.builder, **{FOR_FORECAST: True}))
    return traced_step(log, session.adapter.stepper(builder.task()))


def traced_step(log: Any, stepper: Any) -> StepTrace:
    """In training it is the second step, since the first makes the optimizer's state."""
    listed = [] if stepper.feed.prepared.live_data else stepper.feed.take()
    log.hold([list(stepper.model.parameters()), [batch[:3] for batch in listed]])
    if stepper.training and stepper.scaler.is_enabled():
        stepper.scaler.load_state_dict(
            stepper.scaler.state_dict() | {"scale": 1.0}
        )  # so that none is skipped
    for _ in range(1 + stepper.training):
        log.begin_step()
        with log:
            samples = stepper.step()
    return log.trace(samples, next(stepper.feed).sample_shape)  # type: ignore[no-any-return]


def trace_script(session: Session, fake: bool) -> StepTrace:
    """It is the second step that is not skipped."""
    log, script = resolve_name(LOG)(fake, session.setting.device_kind != "cpu"), Script(session)
    updates = 0
    for _ in range(MOST_STEPS):
        log.begin_step()
        script.process.within = log
        if not (taken := script.take(1)):
            script.require(len(script.clock.steps) + 1)
        updates += not taken[0].skipped
        if updates == 2:
            return log.trace(taken[0].samples, ())  # type: ignore[no-any-return]
    raise TaskError(
        f"Its gradients overflowed in its first {MOST_STEPS} steps. ampbench check finds out why."
    )
