"""`--within`: adds rounds to each comparison until its intervals are narrow, or the time is up."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean

from ampbench.plan.cell import SEARCH, Plan
from ampbench.plan.readers import MAX_ROUNDS
from ampbench.plan.request import Request
from ampbench.store.ledger import Ledger
from ampbench.store.records import AUDIT

DEFAULT_BUDGET = 600.0
# Stopping at the first narrow interval favours lucky ones. With these two, 95% coverage survives that.
FEWEST_ROUNDS = 5
CONFIDENCE = 0.98


def plan_within(plan: Plan, request: Request) -> Plan:
    return replace(
        plan,
        rounds=max(request.rounds or 0, FEWEST_ROUNDS),
        within=request.within,
        budget=request.budget or DEFAULT_BUDGET,
        confidence=CONFIDENCE,
        growing=True,
    )


def extend(plan: Plan, folder: Path) -> Plan:
    from ampbench.analysis.frames import comparisons
    from ampbench.analysis.steadiness import widest
    from ampbench.analysis.summary import summarise
    from ampbench.store.tables import read_run

    assert plan.within
    seconds = Ledger.read(folder, plan).seconds
    left = plan.budget - sum(sum(rounds.values()) for rounds in seconds.values())
    counts = dict(plan.more_rounds)
    for rows in comparisons(summarise(read_run(folder))):
        name, width = rows[0]["comparison_id"], widest(rows)
        if rows[0]["stage"] == SEARCH or width is None or 100 * width <= plan.within:
            continue
        cost = fmean(spent for number, spent in seconds[name].items() if number != AUDIT)
        if cost <= left and plan.rounds_of(name) < MAX_ROUNDS:
            counts[name], left = plan.rounds_of(name) + 1, left - cost
    return replace(plan, more_rounds=counts, growing=counts != plan.more_rounds)
