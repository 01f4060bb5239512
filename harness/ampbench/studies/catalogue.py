"""Each command's plan, and how its rounds are carried out."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from ampbench.plan.cell import Plan
from ampbench.plan.planner import make_plan
from ampbench.plan.request import Request
from ampbench.runner.execution import Procedure
from ampbench.runner.participant import with_workers
from ampbench.runner.rounds import time_round
from ampbench.studies import sweep, watch

EXPLAIN_ROUNDS = 3


def plan_study(study: str, request: Request) -> Plan:
    if study == "converge":
        from ampbench.studies.converge import plan_convergence

        return plan_convergence(request)
    if study == "sweep":
        return sweep.plan_sweep(request)
    if study == "watch":
        return watch.plan_watch(request)
    plan = replace(make_plan(request), study=study)
    if study == "explain":
        return replace(plan, rounds=request.rounds or EXPLAIN_ROUNDS, experiments=True)
    return replace(plan, rounds=0, audit=True) if study == "check" else plan


def prepared(plan: Plan, request: Request) -> AbstractContextManager[Procedure]:
    if plan.study == "converge":
        from ampbench.studies.converge import training

        return training(plan)
    if plan.study == "watch":
        return nullcontext(watch.watching(plan, request))
    return nullcontext(
        Procedure(plan, with_workers(time_round), sweep.extend if plan.study == "sweep" else None)
    )
