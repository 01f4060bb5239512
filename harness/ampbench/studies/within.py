"""`--within`: adds rounds to each comparison until its intervals are narrow, or the time is up."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean

from ampbench.errors import UsageError
from ampbench.options.declared.timing import BUDGET, MAX_ROUNDS, ROUNDS, WITHIN
from ampbench.options.request import Request
from ampbench.plan.cell import Plan
from ampbench.store.ledger import Ledger
from ampbench.store.records import AUDIT
from ampbench.studies.search import results_so_far

# Stopping at the first narrow interval favours lucky ones. With these two, 95% coverage survives that.
FEWEST_ROUNDS = 5
CONFIDENCE = 0.98


def plan_within(plan: Plan, request: Request) -> Plan:
    if not request[WITHIN]:
        if BUDGET.name in request.given:
            raise UsageError("--budget limits --within, which is not given.")
        return plan
    rounds, budget = max(request[ROUNDS] or 0, FEWEST_ROUNDS), request.value(BUDGET)
    return replace(
        plan, rounds=rounds, within=request[WITHIN], budget=budget, confidence=CONFIDENCE, growing=True
    )


def extend(plan: Plan, folder: Path) -> Plan:
    from ampbench.analysis.timing import widest  # which is slow to import

    assert plan.within
    seconds, results = Ledger.read(folder, plan).seconds, results_so_far(folder)
    left = plan.budget - sum(sum(rounds.values()) for rounds in seconds.values())
    counts = dict(plan.more_rounds)
    for name, cells in plan.comparisons().items():
        width = widest([results[cell.cell_id] for cell in cells], plan.confidence)
        if cells[0].guides_search or width is None or 100 * width <= plan.within:
            continue
        cost = fmean(spent for number, spent in seconds[name].items() if number != AUDIT)
        if cost <= left and plan.rounds_of(name) < MAX_ROUNDS:
            counts[name], left = plan.rounds_of(name) + 1, left - cost
    return replace(plan, more_rounds=counts, growing=counts != plan.more_rounds)
