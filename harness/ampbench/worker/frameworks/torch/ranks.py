"""One rank of DistributedDataParallel."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.rendezvous import rendezvous
from torch.nn.parallel import DistributedDataParallel

from ampbench.errors import TaskError, Unsupported
from ampbench.protocols.auditable import Batch
from ampbench.protocols.framework import Setting
from ampbench.protocols.task import Task
from ampbench.worker.frameworks.torch import speed_options
from ampbench.worker.frameworks.torch.steppers import TrainingStepper
from ampbench.worker.replacing import together

HOOKS = {"fp16": default_hooks.fp16_compress_hook, "bf16": default_hooks.bf16_compress_hook}
COMPRESSED_BYTES = 2


class Group:
    def __init__(self, backend: str, meeting: str, seconds: float) -> None:
        if not dist.is_available() or not dist.is_backend_available(backend):
            raise Unsupported(f"This PyTorch was built without {backend}.")
        patience = timedelta(seconds=seconds)
        # One torchrun serves many rounds, whose groups must not read each other's keys.
        store, rank, size = next(rendezvous("env://", timeout=patience))
        store = dist.PrefixStore(meeting, store)  # type: ignore[attr-defined]
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=patience)
        self._on_host: Any = dist.new_group(backend="gloo", timeout=patience)

    def agree(self, value: float) -> float:
        largest = torch.tensor(float(value), dtype=torch.float64, device="cpu")
        dist.all_reduce(largest, dist.ReduceOp.MAX, self._on_host)
        return float(largest)


class TorchReplica(TrainingStepper):
    def __init__(self, task: Task, setting: Setting, comm_precision: str, group: Group) -> None:
        super().__init__(task, setting)
        _check_plain(self.model)
        if len(self.passes) > 1:
            raise Unsupported("--ranks takes a task with one step, and this has several.")
        (self._forward,), (self._update,) = self.passes, self.updates
        self._group, self._compressed = group, comm_precision in HOOKS
        self._trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        for _ in range(0 if self.feed.prepared.live_data else dist.get_rank()):
            next(self.feed)  # so that ranks that were given one list do not step on one batch
        self._one_pass(self._forward.plain)
        unused = bool(group.agree(any(parameter.grad is None for parameter in self._trained)))
        self._update.clear()
        self._parallel = DistributedDataParallel(self._forward.plain, find_unused_parameters=unused)
        if self._compressed:
            self._parallel.register_comm_hook(None, _unnamed(HOOKS[comm_precision]))
        self._forwards = {
            False: self._forward.timed,
            True: speed_options.compiled(self._parallel, setting.options, True),
        }

    def communicate(self, on: bool) -> None:
        self._forward.timed = self._forwards[on]
        for parameter in self._trained if on else ():  # which have drifted apart meanwhile
            dist.broadcast(parameter.detach(), 0)

    def backward(self, forward: Callable[..., Any], batch: Batch, is_last: bool) -> None:
        """Accumulated gradients are averaged once."""
        with nullcontext() if is_last else self._parallel.no_sync():
            super().backward(forward, batch, is_last)

    def payload(self) -> tuple[int, int]:
        whole = sum(parameter.numel() * parameter.element_size() for parameter in self._trained)
        compressed = COMPRESSED_BYTES * sum(parameter.numel() for parameter in self._trained)
        return compressed if self._compressed else whole, whole

    def gradient_error(self) -> float | None:
        own = {parameter: torch.zeros_like(parameter, dtype=torch.float64) for parameter in self._trained}
        with together(*(parameter.register_hook(partial(_add, total)) for parameter, total in own.items())):
            self._one_pass(self._parallel)
        squared_error = squared_size = 0.0
        for parameter, exact in own.items():
            dist.all_reduce(exact := exact.contiguous())
            exact /= dist.get_world_size()
            averaged = 0 if parameter.grad is None else parameter.grad
            squared_error += float((averaged - exact).square().sum())
            squared_size += float(exact.square().sum())
        self._update.apply()
        self.scaler.update()
        overflowed = not math.isfinite(squared_error)
        # The loss scaler mends an overflow on the wire, as it does any other.
        if not 0 < squared_size < math.inf or (overflowed and self.scaler.is_enabled()):
            return None
        return math.nan if overflowed else math.sqrt(squared_error / squared_size)

    def _one_pass(self, forward: torch.nn.Module) -> None:
        self._update.clear()
        self.backward(forward, next(self.feed), is_last=True)


def _check_plain(model: torch.nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, DistributedDataParallel):
            raise TaskError("Give --ranks the plain model: ampbench wraps it in DistributedDataParallel.")
        if isinstance(layer, torch.nn.SyncBatchNorm):
            raise Unsupported(
                "SyncBatchNorm cannot step on one rank alone, which scaling is measured against."
            )


def _add(total: torch.Tensor, gradient: torch.Tensor | None) -> None:
    if gradient is not None:
        total.add_(gradient)


def _unnamed(hook: Any) -> Any:
    """By its own name the bf16 hook is refused in builds without NCCL, though gloo runs it."""
    return lambda group, bucket: hook(group, bucket)
