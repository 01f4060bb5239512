"""Each command's plan, and what its workers do in a round."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from ampbench.plan.cell import Plan
from ampbench.plan.planner import make_plan
from ampbench.plan.request import Request
from ampbench.runner.execution import Conduct
from ampbench.runner.rounds import time_round


def plan_study(study: str, request: Request) -> Plan:
    if study == "converge":
        from ampbench.studies.converge import plan_convergence

        return plan_convergence(request)
    plan = make_plan(request)
    return replace(plan, study=study, rounds=0, audit=True) if study == "check" else plan


def prepared(plan: Plan) -> AbstractContextManager[tuple[Plan, Conduct]]:
    if plan.study == "converge":
        from ampbench.studies.converge import training

        return training(plan)
    return nullcontext((plan, time_round))
