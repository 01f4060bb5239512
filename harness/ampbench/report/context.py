"""What the terminal and the page both say about a run as a whole."""

from typing import NamedTuple

from ampbench.store.tables import StoredRun


class Failure(NamedTuple):
    logs: list[str]
    traceback: str


def notices(run: StoredRun) -> list[str]:
    plan = run.manifest.plan
    found = []
    if not any(device.accelerator for device in plan.devices.values()):
        found.append(
            f"This ran on the CPU, and says nothing of speed on a GPU. {plan.no_accelerator}".strip()
        )
    if not run.complete:
        found.append(
            "The run is unfinished, and the figures are from its finished rounds. --resume completes it."
        )
    return found


def failures(run: StoredRun) -> list[Failure]:
    """An error in a model's file fails every cell alike, and is shown once."""
    failed = run.workers[~run.workers["status"].isin(["ok", "unsupported"])]
    logs: dict[str, list[str]] = {}
    for traceback, log in zip(failed["traceback"].fillna(""), failed["log"], strict=True):
        if log not in logs.setdefault(traceback, []):
            logs[traceback].append(log)
    return [Failure(paths, traceback) for traceback, paths in logs.items()]
