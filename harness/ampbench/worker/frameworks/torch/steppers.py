"""A training step and an inference step, as PyTorch's AMP recipe writes them."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import nn

from ampbench.errors import TaskError, Unsupported
from ampbench.protocols.auditable import Batch
from ampbench.protocols.framework import Setting
from ampbench.protocols.precision import SCALED_FORMATS
from ampbench.protocols.recipe import has_the_loss
from ampbench.protocols.task import Health, Prepared, Task
from ampbench.text import listed
from ampbench.worker.data.feed import Feed, Loading
from ampbench.worker.failure import advise_on_misfit
from ampbench.worker.frameworks.tasks import as_list, check_task
from ampbench.worker.frameworks.torch import (
    internals,
    losses,
    models,
    optimizers,
    recipes,
    speed_options,
    usage,
)
from ampbench.worker.frameworks.torch.diagnosis.remedies import enlarge_eps
from ampbench.worker.frameworks.torch.lightning import with_lightning
from ampbench.worker.frameworks.torch.scaled import layers as scaled
from ampbench.worker.frameworks.torch.widening import NARROW

AUTOCAST_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16} | dict.fromkeys(
    SCALED_FORMATS, torch.bfloat16
)
FORMAT_NAMES = {torch.float16: "fp16", torch.bfloat16: "bf16", torch.float32: "fp32"}


@dataclass
class ForwardPass:
    """The model, or one of the user's steps. A GAN has two."""

    plain: nn.Module
    timed: Callable[..., Any]  # the same, compiled or data-parallel if the cell is


class TorchStepper:
    training = False
    optimizers: Sequence[torch.optim.Optimizer] = ()
    converted_inputs: tuple[torch.dtype, ...] = NARROW  # to the type in which 16-bit weights are held

    def __init__(self, task: Task, setting: Setting) -> None:
        check_task(task)
        self.task = task = with_lightning(task, self.training)
        self.device = device = torch.device(setting.device_kind)
        self.dtype = AUTOCAST_DTYPES.get(setting.format)
        self.notes = list(task.notes)
        self.model = models.as_one_module(task).to(device)
        self._remedy = setting.remedy.get("kind")
        # Whatever comes in 16 bits is held in this type.
        widens = "master-weights" in (self._remedy, *setting.edits.get("switches", ()))
        self._held_dtype = torch.float32 if widens else self.dtype or torch.float32
        self.loss_in_fp32 = has_the_loss(setting.keep_fp32)
        self.prepare_weights(setting)
        if setting.format not in SCALED_FORMATS:
            scaled.restore(self.model)  # which the user's own call of `apply` may have converted
        elif not scaled.convert(self.model, setting.format, not setting.emulates_format):
            raise Unsupported(scaled.none_fits(setting.format))
        recipes.keep(recipes.layers_of(self.model), setting.keep_fp32)
        self._options = options = setting.options
        if options.get("layout") == "nhwc":
            internals.convert_tensors(self.model, speed_options.channels_last)
        if "fused_attention" in options:
            speed_options.set_attention(options["fused_attention"] == "on")
        if "pinned" in options and isinstance(task.data, torch.utils.data.DataLoader):
            task.data.pin_memory = options["pinned"] == "on"
        calls: list[nn.Module] = [losses.Stepped(self.model, task.model, step) for step in as_list(task.step)]
        compiled = partial(speed_options.compiled, options=options, training=setting.mode == "train")
        self.passes = [ForwardPass(call, compiled(call)) for call in calls or [self.model]]
        self.feed = Feed(task, self._place, _loading(task.data), self.training, self._place_other)
        self._runtime = torch.get_device_module(device)

    def prepare_weights(self, setting: Setting) -> None:
        if changed := models.convert_narrow_weights(self.model, self._held_dtype):
            given, held = listed(FORMAT_NAMES[dtype] for dtype in changed), FORMAT_NAMES[self._held_dtype]
            self.notes.append(f"The weights that came in {given} were converted to {held}, in a copy.")

    @property
    def layers(self) -> dict[str, nn.Module]:
        return recipes.layers_of(self.model)

    def synchronise(self) -> None:
        self._runtime.synchronize()

    def begin_step(self) -> None:
        """CUDA graphs then reuse the last step's memory. Within a step, gradients and caches must live on."""
        if self._options.get("compile") == "graphs":
            torch.compiler.cudagraph_mark_step_begin()

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, self.dtype) if self.dtype else nullcontext()

    def call(self, forward: Callable[..., Any], batch: Batch) -> Any:
        try:
            return forward(*batch.args, **batch.kwargs)
        except Exception as error:
            if not self.task.step:
                advise_on_misfit(error, "If the batch does not go into the model as it should")
            raise

    def _place(self, array: Any) -> torch.Tensor:
        tensor, pinned = torch.as_tensor(array), self._options.get("pinned")
        if pinned == "on" and tensor.is_cpu:
            tensor = tensor.pin_memory()  # costs nothing if the loader has done it
        tensor = tensor.to(self.device, non_blocking=pinned != "off")
        if tensor.dtype in self.converted_inputs:
            tensor = tensor.to(self._held_dtype)
        return speed_options.channels_last(tensor) if self._options.get("layout") == "nhwc" else tensor

    def _place_other(self, item: Any) -> Any:
        """Moves what is no array but can move itself, such as a batch of graphs."""
        moved = item.to(self.device) if callable(getattr(item, "to", None)) else None
        return item if moved is None else moved


class TrainingStepper(TorchStepper):
    """One step is one optimizer step, over as many batches as the task accumulates."""

    training = True
    optimizers: list[torch.optim.Optimizer]

    def __init__(self, task: Task, setting: Setting) -> None:
        super().__init__(task, setting)
        task = self.task
        self.loss_function: Any = task.loss or (losses.loss_of_step if task.step else losses.loss_of_model)
        if isinstance(task.loss, nn.Module):
            models.convert_narrow_weights(task.loss.to(self.device), self._held_dtype)
        if frozen := models.start_training(self.model):
            more = f" and {len(frozen) - 3} more" if len(frozen) > 3 else ""
            self.notes.append(f"These layers stay in eval mode, as they came: {', '.join(frozen[:3])}{more}.")
        self.optimizers = optimizers.optimizers_of(task, self.model, setting)
        if self._remedy == "eps":
            enlarge_eps(self.optimizers)
        self.schedulers = optimizers.schedulers_of(task, self.optimizers)
        if 1 < len(self.passes) != len(self.optimizers):
            raise TaskError(f"Task.step has {len(self.passes)} steps, so Task.optimizer must have as many.")
        # GradScaler refuses gradients that are themselves in fp16.
        parameters = optimizers.parameters_of(self.optimizers)
        trained = {parameter.dtype for parameter in parameters if parameter.requires_grad}
        is_scaled = self.dtype == torch.float16 and torch.float16 not in trained
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=is_scaled)
        groups = [[single] for single in self.optimizers] if len(self.passes) > 1 else [self.optimizers]
        self.updates = [optimizers.Update(group, self.scaler, task.clip_grad_norm) for group in groups]
        self._losses: list[torch.Tensor] = []
        self.loss_path: str | None = "" if task.loss else None

    def prepare(self) -> Prepared:
        batches, count = self.feed.prepared.warmup_steps, self.task.accumulate
        return replace(self.feed.prepared, warmup_steps=math.ceil(batches / count), batches_a_step=count)

    def step(self) -> int:
        self.begin_step()
        count, self._losses = self.task.accumulate, []
        batches: Iterable[Batch] = islice(self.feed, count)
        if len(self.passes) > 1:
            batches = list(batches)
        for forward, update in zip(self.passes, self.updates, strict=True):
            update.clear()
            samples = 0
            for number, batch in enumerate(batches, start=1):
                self.backward(forward.timed, batch, is_last=number == count)
                samples += batch.samples
            update.apply()
        self.scaler.update()
        optimizers.advance(self.schedulers)
        return samples

    def backward(self, forward: Callable[..., Any], batch: Batch, is_last: bool) -> None:
        """`is_last` says whether the optimizer steps next."""
        with self.autocast():
            loss = self.loss(self.call(forward, batch), batch)
        if self.task.accumulate > 1:
            loss = loss / self.task.accumulate
        self.scaler.scale(loss).backward()
        self._losses.append(loss.detach())

    def loss(self, outputs: Any, batch: Batch) -> torch.Tensor:
        try:
            if self.loss_in_fp32:
                loss = recipes.call_in_fp32(self.loss_function, (outputs, batch.targets), {})
            else:
                loss = self.loss_function(outputs, batch.targets)
        except Exception as error:
            advise_on_misfit(
                error, f"If the loss cannot take the model's output, {losses.described(outputs)}"
            )
            raise
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            raise TaskError(
                f"Task(loss=...) must return one number as a tensor, not {losses.described(loss)}."
            )
        if not loss.requires_grad and torch.is_grad_enabled():
            name = "step" if self.task.step else "loss"
            raise TaskError(
                f"The loss depends on no trainable parameter. Task({name}=...) must return it undetached."
            )
        if self.loss_path is None:
            self.loss_path = usage.path_to(loss, outputs)
        return loss

    def check(self) -> Health:
        scaler, loss = self.scaler.state_dict(), sum(map(float, self._losses)) if self._losses else None
        return self.feed.training_health(loss, scaler.get("scale"), scaler.get("_growth_tracker"))


def _loading(data: object) -> Loading:
    if isinstance(data, torch.utils.data.DataLoader):
        return Loading(data.num_workers, data.num_workers * (data.prefetch_factor or 0))
    return Loading()
