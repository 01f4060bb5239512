"""Switches a script's own AMP off, and applies a cell's precision in its place."""

from collections.abc import Callable, Collection
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ampbench.messages.scripts import BCE_IN_FP32, INPUTS_WIDENED, WEIGHTS_CONVERTED
from ampbench.protocols.recipe import WHOLE_MODEL, has_the_loss
from ampbench.worker.data.nesting import arrays_in, map_arrays
from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.models import convert_narrow_weights
from ampbench.worker.frameworks.torch.recipes import call_in_fp32
from ampbench.worker.frameworks.torch.scripts.events import Events, Inputs, Listener
from ampbench.worker.frameworks.torch.widening import NARROW
from ampbench.worker.replacing import patch


def _widened(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.float() if value.dtype in NARROW else value
    return map_arrays(_widened, value) if type(value).__module__ != "numpy" else value


class OutsideAutocast(Listener):
    """Autocast is on from a model call until the backward pass, so that the loss is under it too.

    The script gets a model's outputs in fp32, as it would without AMP.
    """

    def __init__(
        self, events: Events, device: str, dtype: torch.dtype | None, enforce: Callable[[], None]
    ) -> None:
        self._events, self._device, self._dtype, self._enforce = events, device, dtype, enforce
        self._foreign = set(NARROW) - {dtype}
        self._is_on = self._stays_on = False
        self.covers_the_models = self._covers_the_loss = True
        self._ignored: list[bool] = []
        self._converted: WeakSet[nn.Module] = WeakSet()
        self._has_own_autocast = self._has_enforced = False
        self.changes: dict[str, None] = {}  # that were needed to make the script run

    def install(self) -> None:
        if self._dtype:
            self._events.when_called_again = lambda: torch.autocast(
                self._device, self._dtype, self.covers_the_models
            )
        patch(torch.autocast, "__enter__", self._enter)
        patch(torch.autocast, "__exit__", self._exit)
        patch(torch.amp.GradScaler, "__init__", _switched_off)
        patch(nn.functional, "binary_cross_entropy", self._binary_cross_entropy)

    def leave_out(self, kept: Collection[str]) -> None:
        """A recipe may keep the whole model or the loss in fp32, as well as layers."""
        self.covers_the_models, self._covers_the_loss = WHOLE_MODEL not in kept, not has_the_loss(kept)

    def move_to(self, device: str) -> None:
        if device != self._device:
            self._switch(False)
            self._device = device

    def met_a_model(self) -> None:
        for model in set(self._events.models.whole).difference(self._converted):
            self._converted.add(model)
            if self._give_master_weights(model):
                self.changes[WEIGHTS_CONVERTED] = None
        self._enforce()  # the script may have switched TF32 on

    def calling(self, model: nn.Module | None, inputs: Inputs) -> Inputs:
        if model is None and not self._has_enforced:
            self._has_enforced = True
            self._enforce()
        if self._dtype and self.covers_the_models:
            is_training = internals.will_be_differentiated() and self._events.trains
            self._stays_on = self._is_on or (is_training and self._covers_the_loss)
            self._switch(True)
        if WEIGHTS_CONVERTED in self.changes:
            return _widened(inputs)  # type: ignore[no-any-return]
        if self._has_own_autocast and any(
            getattr(array, "dtype", None) in self._foreign for array in arrays_in(inputs)
        ):
            self.changes[INPUTS_WIDENED] = None
            return _widened(inputs)  # type: ignore[no-any-return]
        return inputs

    def called(self, model: nn.Module | None, outputs: Any) -> Any:
        if not self._dtype:
            return outputs
        if not self._stays_on:
            self._switch(False)
        elif not torch.is_grad_enabled():
            torch.clear_autocast_cache()  # whose copies of the weights have no gradients
        return _widened(outputs)

    def starting_backward(self, loss: Any) -> Any:
        if self._is_on:
            self._switch(False)
        return loss

    def skips(self, optimizer: Optimizer) -> bool:
        if self._is_on:
            self._switch(False)
        return False

    def _switch(self, on: bool) -> None:
        if self._dtype and on:
            torch.set_autocast_dtype(self._device, self._dtype)
        if on or self._is_on:
            torch.set_autocast_enabled(self._device, on)
        if on and not self._is_on:
            torch.autocast_increment_nesting()
        elif self._is_on and not on:
            torch.autocast_decrement_nesting()
            torch.clear_autocast_cache()
        self._is_on = on

    def _give_master_weights(self, model: nn.Module) -> bool:
        """Frozen weights may stay in the cell's format."""
        trained = [
            parameter
            for parameter in model.parameters()
            if parameter.requires_grad and parameter.dtype in NARROW
        ]
        is_trained = bool(trained) and self._events.trains
        return bool(
            convert_narrow_weights(model, torch.float32 if is_trained else self._dtype or torch.float32)
        )

    def _enter(self, original: Any, context: Any) -> Any:
        """The script may keep a part in fp32.

        In the backward pass, PyTorch restores the forward pass's state.
        """
        self._has_own_autocast |= internals.is_on(context)
        is_fp32_part = self._is_on and not internals.is_on(context)
        self._ignored.append(not is_fp32_part and not self._events.in_backward)
        return context if self._ignored[-1] else original(context)

    def _exit(self, original: Any, context: Any, *error: Any) -> Any:
        if self._ignored.pop():
            return False
        swallowed = original(context, *error)
        if not self._is_on and not self._events.in_backward:  # the backward pass began inside it
            torch.set_autocast_enabled(self._device, False)
        return swallowed

    def _binary_cross_entropy(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """CUDA's autocast refuses it."""
        if not self._is_on:
            return original(*args, **kwargs)
        self.changes[BCE_IN_FP32] = None
        return call_in_fp32(original, args, kwargs)


def _switched_off(original: Any, scaler: Any, *args: Any, **kwargs: Any) -> None:
    original(scaler, *args, **kwargs)
    internals.switch_off(scaler)
