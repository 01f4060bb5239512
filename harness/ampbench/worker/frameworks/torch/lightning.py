"""Fills a Task in from a LightningModule and a LightningDataModule. Lightning itself is not imported."""

import inspect
from collections.abc import Mapping, Sized
from dataclasses import replace
from itertools import count
from types import SimpleNamespace
from typing import Any

from torch.optim import Optimizer

from ampbench.errors import TaskError
from ampbench.protocols.task import Step, Task
from ampbench.worker.frameworks.tasks import as_list

PLANNED_STEPS = 10_000  # that a schedule is told of, if the data has no length
PLANNED_EPOCHS = 10


def with_lightning(task: Task, training: bool) -> Task:
    """Whatever the Task itself gives is kept."""
    data: Any = task.data
    if hasattr(data, "train_dataloader"):
        data.prepare_data()
        data.setup("fit")
        held_out = data.val_dataloader() if _overrides(data, "val_dataloader") else None
        task = replace(task, data=data.train_dataloader(), held_out=task.held_out or held_out)
    module = task.model
    if not any(kind.__name__ == "LightningModule" for kind in type(module).__mro__):
        return task
    _attach_trainer(task, data)
    if module is not data:
        module.setup("fit")
    module.configure_model()
    if not training:
        return replace(task, step=task.step or _inference_step(module))
    if not task.step and not task.loss:
        if not module.automatic_optimization:
            raise TaskError(
                "This LightningModule steps its own optimizers. Give a function for each loss, as in "
                "Task(step=[discriminator_loss, generator_loss], optimizer=[...])."
            )
        task = replace(task, step=_step_through(module, "training_step"))
    if task.optimizer is None and _overrides(module, "configure_optimizers"):
        optimizers, schedulers = _configured(module.configure_optimizers())
        task = replace(task, optimizer=optimizers, scheduler=task.scheduler or schedulers)
    return task


def _attach_trainer(task: Task, data: Any) -> None:
    """A stand-in that has what modules commonly read of their Trainer. Logging is switched off."""
    batches = len(task.data) if isinstance(task.data, Sized) else PLANNED_STEPS // PLANNED_EPOCHS
    steps = max(PLANNED_EPOCHS * batches // task.accumulate, PLANNED_EPOCHS)
    task.model._trainer = SimpleNamespace(
        estimated_stepping_batches=steps, max_steps=steps, max_epochs=PLANNED_EPOCHS,
        num_training_batches=batches, accumulate_grad_batches=task.accumulate, global_step=0, current_epoch=0,
        global_rank=0, local_rank=0, world_size=1, num_devices=1, is_global_zero=True,
        logger=None, loggers=[],
        datamodule=data if data is not task.data else None, train_dataloader=task.data, training=True,
    )  # fmt: skip
    for name in ("log", "log_dict", "print"):
        vars(task.model)[name] = lambda *args, **kwargs: None


def _overrides(module: Any, method: str) -> bool:
    owner = next(kind for kind in type(module).__mro__ if method in vars(kind))
    return owner.__module__.partition(".")[0] not in ("lightning", "pytorch_lightning")


def _step_through(module: Any, method: str) -> Step:
    numbers, takes_a_number = count(), len(inspect.signature(getattr(module, method)).parameters) > 1

    def step(model: Any, batch: Any) -> Any:
        batch = model.on_after_batch_transfer(model.on_before_batch_transfer(batch, 0), 0)
        return getattr(model, method)(*((batch, next(numbers)) if takes_a_number else (batch,)))

    return step


def _inference_step(module: Any) -> Step | None:
    if _overrides(module, "predict_step"):
        return _step_through(module, "predict_step")
    if not _overrides(module, "forward"):
        raise TaskError("This LightningModule has no forward or predict_step. Give Task(step=...).")
    return None


def _configured(returned: Any) -> tuple[list[Optimizer], list[Any]]:
    """Reads any of the forms that Lightning takes. Schedulers that step once an epoch are left out."""
    entries = as_list(returned)
    if entries and isinstance(entries[0], (tuple, list)):
        optimizers, schedules = list(entries[0]), as_list(entries[1])
    else:
        optimizers = [entry["optimizer"] if isinstance(entry, Mapping) else entry for entry in entries]
        schedules = [entry.get("lr_scheduler") for entry in entries if isinstance(entry, Mapping)]
    described = (schedule for schedule in schedules if isinstance(schedule, Mapping))
    return optimizers, [schedule["scheduler"] for schedule in described if schedule.get("interval") == "step"]
