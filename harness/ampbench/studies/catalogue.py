"""Each command's plan, and how its rounds are carried out."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from ampbench.devices.selection import device_names
from ampbench.errors import UsageError
from ampbench.plan.autocast_rules import under_rules
from ampbench.plan.cell import Plan
from ampbench.plan.planner import in_short_rounds, make_plan
from ampbench.plan.request import Request
from ampbench.plan.suite import Suite, apply_suite
from ampbench.runner.execution import Procedure
from ampbench.runner.participant import with_workers
from ampbench.runner.rounds import time_round
from ampbench.studies import sweep, tune, tuned, watch, within

EXPLAIN_ROUNDS = 3
ON_ONE_DEVICE = {"concurrent": False} | dict.fromkeys(("ranks", "comm_precision", "nodes"))


def plan_study(study: str, request: Request) -> Plan:
    if request.suite and study not in ("run", "check"):
        raise UsageError("--suite is for `run` and `check`.")
    request, suite = apply_suite(request)
    if study == "check":  # a suite's ways of timing mean nothing to an audit
        request = request.changed(tuned=False, within=None, budget=None, **ON_ONE_DEVICE)
    if request.tuned or study not in ("run", "check", "explain"):
        _check_one_device("--tuned" if request.tuned else f"`{study}`", request)
    if study == "explain" and request.ranks:  # the other experiments are made in a single process
        request = request.changed(ranks=(1, *request.ranks))
    if request.budget and not request.within:
        raise UsageError("--budget limits --within, which is not given.")
    if request.tuned and (study != "run" or request.control):
        raise UsageError("--tuned is for `run`, without --control.")
    if request.within and study not in ("run", "watch"):
        raise UsageError("--within is for `run` and `watch`.")
    if request.as_ and study not in ("check", "tune"):
        raise UsageError("--as is for `check` and `tune`. A CPU's speed says nothing of a GPU's.")
    plan = _plan(study, request, suite)
    return within.plan_within(plan, request) if request.within else plan


def _check_one_device(what: str, request: Request) -> None:
    flags = [f"--{name.replace('_', '-')}" for name in ON_ONE_DEVICE if getattr(request, name)]
    flags += ["--launcher slurm"] * (request.launcher == "slurm")
    flags += ["several after --device"] * (len(device_names(request.device)) > 1)
    if flags:
        raise UsageError(f"{what} runs on one device of this machine, so it cannot take {flags[0]}.")


def _plan(study: str, request: Request, suite: Suite) -> Plan:
    if study == "converge":
        from ampbench.studies.converge import plan_convergence

        return plan_convergence(request)
    if study == "sweep":
        return sweep.plan_sweep(request)
    if study == "tune":
        return tune.plan_tune(request)
    if study == "watch":
        return watch.plan_watch(request)
    plan = replace(make_plan(request, suite, for_speed=study != "check"), study=study)
    if request.tuned:
        return tuned.plan_tuned(plan, request)
    if study == "explain":
        return replace(plan, rounds=request.rounds or EXPLAIN_ROUNDS, experiments=True)
    if study == "check" and (own := next((cell for cell in plan.cells if not cell.audited), None)):
        raise UsageError(f"{own.workload} checks its own results as it is timed. Use `ampbench run`.")
    if study == "check":
        return under_rules(replace(plan, rounds=0, audit=True), request.as_)
    return in_short_rounds(plan, request)


def prepared(plan: Plan, request: Request) -> AbstractContextManager[Procedure]:
    if plan.study == "converge":
        from ampbench.studies.converge import training

        return training(plan)
    if plan.study == "tune":
        return nullcontext(Procedure(plan, with_workers(tune.conduct), tune.extend))
    if plan.study == "watch":
        return nullcontext(Procedure(plan, watch.watching(plan, request), _extend))
    return nullcontext(Procedure(plan, with_workers(time_round), _extend))


def _extend(plan: Plan, folder: Path) -> Plan:
    if plan.study == "sweep":
        return sweep.extend(plan, folder)
    grown = tuned.extend(plan, folder) if "tuned" in plan.study_options else plan
    if grown.cells != plan.cells:
        return replace(grown, growing=grown.growing or bool(plan.within))
    return within.extend(plan, folder) if plan.within else grown
