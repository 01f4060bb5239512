"""Finds the run to resume, and refuses to mix its rounds with rounds of something else."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import attrs

from ampbench.devices.selection import select_device
from ampbench.errors import UsageError
from ampbench.plan.planner import make_plan
from ampbench.plan.request import Request
from ampbench.plan.targets import file_digest
from ampbench.store.folder import RESULTS, stored_runs
from ampbench.store.manifest import Environment, Manifest, read_manifest
from ampbench.store.records import Ledger

START_AFRESH = "Rounds from before and after would not be comparable, so start a new run."


def find_unfinished(request: Request) -> Path:
    for folder in stored_runs():
        with suppress(UsageError):
            manifest = read_manifest(folder)
            check_same_request(manifest, request)
            if not Ledger.read(folder, manifest.plan).complete:
                return folder
    like = " with these options" if request.given() else ""
    raise UsageError(f"There is no unfinished run{like} under {RESULTS}/. Name its folder with --out.")


def check_same_request(manifest: Manifest, request: Request) -> None:
    """Options may be repeated or left out, but must not change the plan."""
    stored, plan = Request(**manifest.request), manifest.plan
    asked = attrs.evolve(stored, **request.given())
    if asked == stored:
        return
    if replace(make_plan(asked), no_accelerator=plan.no_accelerator, file_digests=plan.file_digests) != plan:
        raise UsageError(f"--resume cannot change a run's options. It was started as: {manifest.command}")


def check_same_machine(manifest: Manifest, machine: dict[str, str]) -> None:
    for fact, value in manifest.machine.items():
        _check_same(f"The machine's {fact}", value, machine.get(fact))
    for name, stored in manifest.plan.devices.items():
        device, _ = select_device(name)
        _check_same(
            f"The device {name}",
            (stored.name, stored.uuid, stored.facts),
            (device.name, device.uuid, device.facts),
        )
    for builder, digest in manifest.plan.file_digests.items():
        if file_digest(builder) != digest:
            raise UsageError(f"{builder.rpartition(':')[0]} has changed since the run began. {START_AFRESH}")


def check_same_builds(manifest: Manifest, environments: dict[str, Environment]) -> None:
    for name, stored in manifest.environments.items():
        if stored.failure:
            continue
        if failure := environments[name].failure:
            raise UsageError(failure["reason"])
        for fact, value in stored.build.items():
            _check_same(f"{stored.title}'s {fact}", value, environments[name].build.get(fact))


def _check_same(what: str, then: object, now: object) -> None:
    if then != now:
        raise UsageError(f"{what} was {then} and is now {now}. {START_AFRESH}")
