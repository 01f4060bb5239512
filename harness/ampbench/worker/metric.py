"""Calls the user's own metric."""

from collections.abc import Mapping
from typing import Any

from ampbench.errors import TaskError
from ampbench.protocols.auditable import Batch
from ampbench.protocols.task import Task


def targets_of(task: Task, batch: Batch, labels_only: bool = False) -> Any:
    """A step's batch has no targets of its own. They are a pair's second item, or else the whole batch."""
    targets = batch.args[0] if task.step else batch.targets
    if task.step and isinstance(targets, (tuple, list)) and len(targets) == 2:
        return targets[1]
    if labels_only and isinstance(targets, Mapping):
        return targets.get("labels")
    return None if labels_only and task.step else targets


def metric_of(task: Task, outputs: Any, batch: Batch) -> float | None:
    if not task.metric:
        return None
    given = task.metric(outputs, targets_of(task, batch))
    try:
        return float(given)
    except (TypeError, ValueError, RuntimeError):
        raise TaskError(f"Task(metric=...) must return one number, not {given!r:.60}.") from None
