"""Has a comparison's steps traced, each precision in a fresh worker, and records what a forecast needs."""

import time
from dataclasses import asdict, replace

from ampbench.messages.forecasts import DataSheet, StepTrace
from ampbench.messages.outcome import Outcome
from ampbench.plan.cell import Cell
from ampbench.runner.cells.base import Round
from ampbench.runner.cells.workers import running_alone
from ampbench.runner.processes.process import command
from ampbench.text import assignments
from ampbench.worker.forecasting import trace_model, trace_script


def record_forecast(
    current: Round, cells: list[Cell], cards: list[DataSheet], seconds: float | None = None
) -> dict[str, Outcome]:
    """Gives how each cell fared, by its id. Within `seconds`, there is no second try with real tensors."""
    plan, baseline = current.launcher.plan, cells[0]
    on_its_card = baseline.target.owns_loop and plan.devices[baseline.device].accelerator
    # Code that may change things for good must not save or send fake weights.
    is_unguarded = baseline.builder in plan.file_digests and (plan.allow_writes or plan.allow_network)
    fake, ends = not (on_its_card or is_unguarded), seconds and time.monotonic() + seconds
    changes = {} if on_its_card else {"device_kind": "cpu", "autocast_rules": "cuda"}

    def traced(cell: Cell) -> tuple[Outcome, StepTrace | None]:
        with running_alone(current, cell, **changes) as runner:
            tracing = command(trace_script if cell.target.owns_loop else trace_model, fake=fake)
            overtime = min(0, ends - time.monotonic() - plan.timeout) if ends else 0
            trace = runner.ask(tracing, "being traced for a forecast", overtime)
            runner.dismiss()
            return runner.outcome, trace

    outcomes: dict[str, Outcome] = {}
    steps: dict[str, object] = {}
    found: dict[str, tuple[Outcome, StepTrace | None]] = {}
    for cell in cells:
        # TF32 has fp32's operators and tensors, at another rate.
        as_traced = replace(cell, runs_as="fp32", format="fp32") if cell.format == "tf32" else cell
        if (key := as_traced.runs_as) not in found:
            found[key] = traced(as_traced)
            if fake and not ends and found[key][0].status == "failed":
                fake = False
                found[key] = traced(as_traced)
        outcomes[cell.cell_id], trace = found[key]
        if trace:
            steps[cell.label] = {"format": cell.format, "trace": asdict(trace)}
        elif ends:
            break
    if baseline.label in steps:
        known = {"cards": list(map(asdict, cards)), "steps": steps, "shape": assignments(baseline.shape)}
        current.writer.write(plan.cell[baseline.baseline_id], "forecast", known)
    return outcomes
