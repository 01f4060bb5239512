"""Refuses to mix a stored run's rounds with rounds of something else."""

from pathlib import Path

from ampbench.devices.selection import select_device
from ampbench.errors import UsageError
from ampbench.plan.cell import Plan, Target
from ampbench.plan.scripts import current_folder
from ampbench.plan.targets import digest_of, file_digest
from ampbench.store.manifest import Environment, Manifest

START_AFRESH = "Rounds from before and after would not be comparable, so start a new run."


def check_same_machine(manifest: Manifest, machine: dict[str, str]) -> None:
    for fact, value in manifest.machine.items():
        _check_same(f"The machine's {fact}", value, machine.get(fact))
    for name, stored in manifest.plan.devices.items():
        device, _ = select_device(name)
        then, now = ((known.name, known.uuid, known.facts) for known in (stored, device))
        _check_same(f"The device {name}", then, now)


def check_same_files(plan: Plan, advice: str = START_AFRESH) -> None:
    if any(cell.target.shows_its_steps for cell in plan.cells) and plan.script_folder != current_folder():
        if not plan.script_folder:
            raise UsageError(
                f"An earlier release began this run, and timed scripts differently. {START_AFRESH}"
            )
        raise UsageError(f"The script's paths start from {plan.script_folder}, so resume the run from there.")
    for builder, digest in plan.file_digests.items():
        if (target := Target.of(builder)).is_temporary:
            raise UsageError("This run was of a Python object, so it cannot be resumed. Start it again.")
        if file_digest(builder) != digest:
            raise UsageError(f"{target.source} has changed since the run began. {advice}")


def check_same_imports(sources: dict[str, str]) -> None:
    for name, digest in sources.items():
        if not (path := Path(name).expanduser()).is_file() or digest_of(path) != digest:
            raise UsageError(
                f"{name} has changed since the run began. {START_AFRESH} Or undo the change, and --resume."
            )


def check_same_builds(manifest: Manifest, environments: dict[str, Environment]) -> None:
    for name, stored in manifest.environments.items():
        if stored.failure:
            continue
        if failure := environments[name].failure:
            raise UsageError(failure.reason)
        for fact, value in stored.build.items():
            _check_same(f"{stored.title}'s {fact}", value, environments[name].build.get(fact))


def _check_same(what: str, then: object, now: object) -> None:
    if then != now:
        raise UsageError(f"{what} was {then} and is now {now}. {START_AFRESH}")
