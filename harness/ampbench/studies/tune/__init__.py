"""`ampbench tune`: which layers to keep in fp32. For speed, the recipe is then timed in real rounds."""

from dataclasses import asdict, replace
from pathlib import Path

from ampbench.errors import UsageError
from ampbench.plan.autocast_rules import under_rules
from ampbench.plan.cell import SEARCH, Cell, Plan
from ampbench.plan.comparison import regrouped, with_recipe
from ampbench.plan.planner import make_plan
from ampbench.plan.request import Request
from ampbench.protocols.recipe import PRECISIONS, WHOLE_MODEL
from ampbench.runner.participant import Participant
from ampbench.runner.rounds import time_round
from ampbench.store.records import finished_records
from ampbench.studies.tune import session

TOLERANCE, EVALUATIONS, ROUNDS = 1e-2, 60, 3


def plan_tune(request: Request) -> Plan:
    plan = under_rules(make_plan(request.with_defaults(precision="fp16", rounds=ROUNDS)), request.as_)
    if other := next((cell for cell in plan.cells if cell.framework != "torch"), None):
        raise UsageError(
            f"tune searches PyTorch modules only. For {other.framework}, `ampbench check` names "
            "the first bad "
            "layer, which you can then give a dtype of float32 by hand."
        )
    if len(plan.cells) != 2 or plan.cells[1].runs_as not in PRECISIONS or plan.cells[0].runs_as != "fp32":
        raise UsageError("tune takes one model, in one mode and batch size, and -p fp16 or -p bf16.")
    baseline, amp = plan.cells
    if amp.autocast_rules and request.objective == "speed":
        raise UsageError(
            "A CPU cannot tell what is fastest on a GPU, so --as cuda takes --objective coverage."
        )
    searching = replace(amp, role="baseline", baseline_id=amp.cell_id, stage=SEARCH)
    options = {
        "tolerance": request.tolerance or TOLERANCE,
        "objective": request.objective or ("coverage" if amp.autocast_rules else "speed"),
        "evaluations": request.evaluations or EVALUATIONS,
        "cells": [asdict(baseline), asdict(amp)],
    }
    cells = tuple(regrouped([searching], f"{amp.comparison_id}-search"))
    return replace(
        plan, cells=cells, study="tune", study_options=options, growing=options["objective"] == "speed"
    )


def conduct(participants: list[Participant]) -> None:
    (session.tune if participants[0].cell.stage == SEARCH else time_round)(participants)


def extend(plan: Plan, folder: Path) -> Plan:
    """The search's own races are in one process, and show nothing on their own."""
    found = [record["kept_fp32"] for record in finished_records(folder) if "kept_fp32" in record]
    cells = [Cell(**cell) for cell in plan.study_options["cells"]] if found else []
    if found and found[0] not in ([], [WHOLE_MODEL]):
        cells.append(with_recipe(cells[1], found[0]))
    return replace(plan, cells=(*plan.cells, *cells), growing=False)
