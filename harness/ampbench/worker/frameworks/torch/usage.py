"""How a task's step is written, in the user's own names, so that a snippet can be written like it."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch

from ampbench.messages.timing import SUM_OF_TERMS, Usage
from ampbench.protocols.auditable import Batch
from ampbench.protocols.task import Task
from ampbench.worker.frameworks.tasks import as_list


def usage_of(task: Task, batch: Batch, loss_path: str | None) -> Usage:
    """`loss_path` is None in inference."""
    is_ours = getattr(task.loss, "__module__", "").startswith("ampbench")  # so the user has no such function
    if is_ours and loss_path is not None and "labels" in inspect.signature(task.model.forward).parameters:
        return Usage(arguments=[], keywords=[*batch.kwargs, "labels"], loss=None, loss_path=".loss")
    kinds = type(task.model).__mro__
    lightning = next((kind.__module__ for kind in kinds if kind.__name__ == "LightningModule"), "")
    return Usage(
        arguments=_argument_names(task.model, len(batch.args)),
        keywords=list(batch.kwargs),
        steps=[_name_of(step) for step in as_list(task.step)],
        loss=_name_of(None if is_ours else task.loss) if task.loss else None,
        loss_path=loss_path or "",
        clip_grad_norm=task.clip_grad_norm,
        accumulate=task.accumulate,
        lightning=lightning.partition(".")[0],
    )


def path_to(loss: torch.Tensor, returned: Any) -> str:
    """Gives what follows a call, in Python, to take the loss out of what it returned."""
    if returned is loss:
        return ""
    if getattr(returned, "loss", None) is loss:
        return ".loss"
    items = returned.items() if isinstance(returned, Mapping) else enumerate(as_list(returned))
    return next((f"[{key!r}]" for key, value in items if value is loss), SUM_OF_TERMS)


def _name_of(function: Any) -> str:
    """It is empty for a lambda, an object, and whatever else has no name in the user's code."""
    name = getattr(function, "__name__", "")
    if function is getattr(torch.nn.functional, name, None):
        return f"torch.nn.functional.{name}"
    return name if inspect.isfunction(function) and name.isidentifier() else ""


def _argument_names(model: Any, count: int) -> list[str]:
    if count == 1:
        return ["inputs"]
    try:
        parameters = inspect.signature(model.forward).parameters.values()
    except (AttributeError, ValueError):  # a traced model does not say what it takes
        return ["*inputs"] if count else []
    names = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
    return names[:count] if len(names) >= count else ["*inputs"]
