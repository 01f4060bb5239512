"""Patches PyTorch, so that listeners hear of a script's model calls, backward passes and optimizer steps."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, NoReturn

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ampbench.errors import Unsupported
from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.internals import tree_map
from ampbench.worker.frameworks.torch.recipes import unwrapped
from ampbench.worker.scripts.process import Refusal

Inputs = tuple[tuple[Any, ...], dict[str, Any]]


class Listener:
    """`model` is an outermost module that has parameters, or None for a compiled function."""

    def calling(self, model: nn.Module | None, inputs: Inputs) -> Inputs:
        return inputs

    def called(self, model: nn.Module | None, outputs: Any) -> Any:
        return outputs

    def starting_backward(self, loss: Any) -> Any:
        """Gives what to differentiate in its place."""
        return loss

    def finished_backward(self) -> None: ...

    def skips(self, optimizer: Optimizer) -> bool:
        """Whether this optimizer's step must be skipped."""
        return False

    def updating(self, optimizer: Optimizer) -> None:
        """The gradients are as the optimizer will see them. Not called for a skipped step."""

    def updated(self, optimizer: Optimizer, skipped: bool) -> None: ...


def patch(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """The replacement gets the original as its first argument."""
    original = getattr(owner, name)
    setattr(owner, name, wraps(original)(lambda *args, **kwargs: replacement(original, *args, **kwargs)))


class Events:
    def __init__(self) -> None:
        self.listeners: Sequence[Listener] = ()  # in order before a thing happens, and in reverse after it
        self.optimizers: list[Optimizer] = []
        self.models: dict[nn.Module, None] = {}
        self.in_a_model = self.in_backward = False
        self.updates = 0
        self._stepping: list[Optimizer] = []
        self._skipped = False
        self._thread: int | None = None

    def install(self) -> None:
        self._thread = threading.get_ident()
        os.register_at_fork(after_in_child=lambda: setattr(self, "_thread", None))  # a loader's worker
        plain_call = nn.Module.__call__

        def call(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or self.in_a_model or self._is_elsewhere():
                return plain_call(module, *args, **kwargs)
            if module not in self.models and next(module.parameters(), None) is None:  # such as a loss
                return plain_call(module, *args, **kwargs)
            return self._outermost(module, partial(plain_call, module), args, kwargs)

        nn.Module.__call__ = call  # type: ignore[method-assign]
        patch(torch, "compile", self._compile)
        patch(torch.Tensor, "backward", self._backward)
        patch(torch.autograd, "backward", self._backward)
        patch(Optimizer, "__init__", self._made_optimizer)
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)
        patch(torch.distributed, "init_process_group", _only_one_rank)
        for name in ("spawn", "start_processes"):
            patch(torch.multiprocessing, name, _refuse_ranks)

    def prefix_of(self, model: nn.Module) -> str:
        """The first model's layers have their own names. Another's start with its class and number."""
        earlier = [*self.models, model].index(model)
        return f"{type(unwrapped(model)).__name__}{earlier + 1}" if earlier else ""

    def skipped_by_the_script(self, optimizer: Optimizer) -> None:
        """Its own scaler then calls no optimizer."""
        for listener in reversed(self.listeners):
            listener.updated(getattr(optimizer, "optimizer", optimizer), True)

    def _is_elsewhere(self) -> bool:
        return self.in_backward or threading.get_ident() != self._thread

    def _outermost(self, model: nn.Module | None, call: Callable[..., Any], *inputs: Any) -> Any:
        for listener in self.listeners:
            inputs = listener.calling(model, inputs)
        if model is not None:
            self.models[model] = None
        self.in_a_model = True
        try:
            outputs = call(*inputs[0], **inputs[1])
        finally:
            self.in_a_model = False
        for listener in reversed(self.listeners):
            outputs = listener.called(model, outputs)
        return outputs

    def _compile(self, original: Any, model: Any = None, **options: Any) -> Any:
        """The modules that a compiled function calls are out of sight, so it stands for them."""
        if model is None:
            return partial(self._compile, original, **options)
        compiled = original(model, **options)
        if isinstance(compiled, nn.Module):
            return compiled

        @wraps(compiled)
        def call(*args: Any, **kwargs: Any) -> Any:
            if (
                torch.compiler.is_compiling()
                or internals.compiling_is_off()
                or self.in_a_model
                or self._stepping
                or self._is_elsewhere()
            ):
                return compiled(*args, **kwargs)
            return self._outermost(None, compiled, args, kwargs)

        return call

    def _backward(self, original: Any, tensors: Any, *args: Any, **kwargs: Any) -> None:
        loss = tensors  # as torch.autograd.backward names it
        if self._is_elsewhere():
            return original(loss, *args, **kwargs)  # type: ignore[no-any-return]
        for listener in self.listeners:
            loss = listener.starting_backward(loss)
        self.in_backward = True
        try:
            is_plain = isinstance(loss, torch.Tensor) and not args and kwargs.keys() <= {"retain_graph"}
            if is_plain and internals.function_mode_count() and loss.numel() == 1:
                internals.backward_below_function_modes(loss, bool(kwargs.get("retain_graph")))
            else:
                original(loss, *args, **kwargs)
        finally:
            self.in_backward = False
        for listener in reversed(self.listeners):
            listener.finished_backward()
        return None

    def _made_optimizer(self, original: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        self.optimizers.append(optimizer)

    def _before_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
        self._stepping.append(optimizer)
        if len(self._stepping) > 1 or self._is_elsewhere():  # inside one that wraps it
            return None
        closure = kwargs.get("closure") or next(iter(args[1:]), None)
        if not callable(closure):
            return self._gradients_are_ready(optimizer)

        def closure_first() -> Any:
            """Lightning runs its whole training step in the closure."""
            stepping, self._stepping = self._stepping, []
            loss = closure()
            self._stepping = stepping
            self._gradients_are_ready(optimizer)
            return loss

        return tree_map(lambda argument: closure_first if argument is closure else argument, (args, kwargs))

    def _gradients_are_ready(self, optimizer: Optimizer) -> None:
        self._skipped = any([listener.skips(optimizer) for listener in self.listeners])  # noqa: C419
        for listener in () if self._skipped else self.listeners:
            listener.updating(optimizer)

    def _after_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        self._stepping.pop()
        if not self._stepping and not self._is_elsewhere():
            self.updates += 1
            for listener in reversed(self.listeners):
                listener.updated(optimizer, self._skipped)


def _only_one_rank(original: Any, *args: Any, **kwargs: Any) -> Any:
    given = kwargs.get("world_size", args[3] if len(args) > 3 else -1)
    if max(given, int(os.environ.get("WORLD_SIZE", 1))) > 1:
        _refuse_ranks()
    return original(*args, **kwargs)


def _refuse_ranks(*args: Any, **kwargs: Any) -> NoReturn:
    raise Refusal(
        Unsupported(
            "The script starts several processes of its own, which ampbench cannot follow. Run it on one "
            "device, or give its model as a Task with --ranks, or time all of it with ampbench watch."
        )
    )
