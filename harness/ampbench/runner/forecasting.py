"""Has a comparison's steps traced, and records what a forecast needs."""

import math
import time
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from typing import Any

from ampbench.messages.forecasts import DataSheet, StepTrace
from ampbench.messages.outcome import Outcome
from ampbench.plan.cell import Cell
from ampbench.plan.forecasts import may_be_fake
from ampbench.runner.cells.base import Round
from ampbench.runner.cells.workers import WorkerRunner, running_alone
from ampbench.runner.processes.process import command
from ampbench.text import assignments
from ampbench.worker.forecasting import trace_model, trace_script

Traced = tuple[Outcome, StepTrace | None]


class Tracer:
    """A model's precisions share a worker for as long as it lasts. A script needs a fresh one for each."""

    def __init__(self, current: Round, baseline: Cell, seconds: float) -> None:
        self._round, plan, self._ends = current, current.launcher.plan, time.monotonic() + seconds
        on_its_card = baseline.target.owns_loop and plan.devices[baseline.device].accelerator
        self._changes: dict[str, Any] = (
            {} if on_its_card else {"device_kind": "cpu", "autocast_rules": "cuda", "cuda_is_the_cpu": True}
        )
        self.fake = may_be_fake(baseline, plan) and not on_its_card
        self._workers = ExitStack()
        self._runner: WorkerRunner | None = None

    def trace(self, cell: Cell) -> Traced:
        if not self._runner or not self._runner.running or cell.target.owns_loop:
            self.close()
            self._runner = self._workers.enter_context(running_alone(self._round, cell, **self._changes))
        if cell.target.owns_loop:
            tracing = command(trace_script, fake=self.fake)
        else:
            setting = replace(self._round.launcher.setting(cell), **self._changes)
            tracing = command(trace_model, setting=setting, fake=self.fake)
        overtime = min(0, self._ends - time.monotonic() - self._runner.plan.timeout)
        trace = self._runner.ask(tracing, "being traced for a forecast", overtime)
        return self._runner.outcome, trace

    def close(self) -> None:
        self._workers.close()


def record_forecast(
    current: Round, cells: list[Cell], cards: list[DataSheet], seconds: float = math.inf
) -> dict[str, Outcome]:
    """Gives how each cell fared, by its id. With a limit in `seconds`, it gives up at the first failure."""
    baseline, is_hurried = cells[0], seconds < math.inf
    outcomes: dict[str, Outcome] = {}
    steps: dict[str, object] = {}
    found: dict[str, Traced] = {}
    with closing(Tracer(current, baseline, seconds)) as tracer:
        for cell in cells:
            # TF32 has fp32's operators and tensors, at another rate.
            same = replace(cell, runs_as="fp32", format="fp32") if cell.format == "tf32" else cell
            if same.runs_as not in found:
                found[same.runs_as] = tracer.trace(same)
                if tracer.fake and found[same.runs_as][0].status == "failed" and not is_hurried:
                    tracer.fake = False
                    found[same.runs_as] = tracer.trace(same)
            outcomes[cell.cell_id], trace = found[same.runs_as]
            if trace:
                steps[cell.label] = {"format": cell.format, "trace": asdict(trace)}
            elif is_hurried:
                break
    if baseline.label in steps:
        known = {"cards": list(map(asdict, cards)), "steps": steps, "shape": assignments(baseline.shape)}
        current.writer.write(current.launcher.plan.cell[baseline.baseline_id], "forecast", known)
    return outcomes
