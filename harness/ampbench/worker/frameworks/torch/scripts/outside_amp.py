"""Switches a script's own AMP off, and applies a cell's precision in its place."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ampbench.errors import UsageError
from ampbench.worker.data.nesting import map_arrays
from ampbench.worker.frameworks.torch import internals, recipes
from ampbench.worker.frameworks.torch.models import convert_narrow_weights
from ampbench.worker.frameworks.torch.optimizers import parameters_of
from ampbench.worker.frameworks.torch.recipes import call_in_fp32
from ampbench.worker.frameworks.torch.scripts.events import Events, Inputs, Listener, patch
from ampbench.worker.frameworks.torch.widening import NARROW
from ampbench.worker.scripts.process import Refusal

GROWTH_STEPS = 2000  # GradScaler's default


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
        self._is_on = self._stays_on = False
        self.covers_the_models = self.covers_the_loss = True
        self._ignored: list[bool] = []
        self.widened_weights = self.kept_bce_in_fp32 = False

    def install(self) -> None:
        patch(torch.autocast, "__enter__", self._enter)
        patch(torch.autocast, "__exit__", self._exit)
        patch(torch.amp.GradScaler, "__init__", _switched_off)
        patch(nn.functional, "binary_cross_entropy", self._binary_cross_entropy)

    def calling(self, model: nn.Module | None, inputs: Inputs) -> Inputs:
        if model not in self._events.models:
            self._enforce()  # the script may have switched TF32 on
            self.widened_weights |= model is not None and self._give_master_weights(model)
        if self._dtype and self.covers_the_models:
            is_training = torch.is_grad_enabled() and bool(self._events.optimizers)
            self._stays_on = self._is_on or (is_training and self.covers_the_loss)
            self._switch(True)
        return _widened(inputs) if self.widened_weights else inputs

    def called(self, model: nn.Module | None, outputs: Any) -> Any:
        if not self._dtype:
            return outputs
        if not self._stays_on:
            self._switch(False)
        elif not torch.is_grad_enabled():
            torch.clear_autocast_cache()  # whose copies of the weights have no gradients
        return _widened(outputs)

    def starting_backward(self, loss: Any) -> Any:
        self._switch(False)
        return loss

    def skips(self, optimizer: Optimizer) -> bool:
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
        is_trained = bool(trained and self._events.optimizers)
        return bool(
            convert_narrow_weights(model, torch.float32 if is_trained else self._dtype or torch.float32)
        )

    def _enter(self, original: Any, context: Any) -> Any:
        """The script may keep a part in fp32.

        In the backward pass, PyTorch restores the forward pass's state.
        """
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
        self.kept_bce_in_fp32 |= self._is_on
        return call_in_fp32(original, args, kwargs) if self._is_on else original(*args, **kwargs)


def _switched_off(original: Any, scaler: Any, *args: Any, **kwargs: Any) -> None:
    original(scaler, *args, **kwargs)
    internals.switch_off(scaler)


class OutsideScaler(Listener):
    """Loss scaling that the script cannot see: its gradients are unscaled after every backward pass."""

    def __init__(self, events: Events, first_scale: float) -> None:
        self._events = events
        self.scale, self._clean_steps = first_scale, 0
        self._overflowed: dict[Optimizer | None, Tensor] = {}
        self._groups: dict[Optimizer | None, list[Tensor]] = {}  # None has the parameters of no optimizer
        self._known = (0, 0)

    def starting_backward(self, loss: Any) -> Any:
        if earlier := [gradient for _, gradients in self._gradients() for gradient in gradients]:
            internals.multiply_each(earlier, self.scale)  # so that they add up with the new ones
        return map_arrays(lambda tensor: tensor * self.scale, loss)

    def finished_backward(self) -> None:
        self._overflowed.clear()
        for owner, gradients in self._gradients():
            found = self._overflowed.setdefault(owner, torch.zeros((), device=gradients[0].device))
            inverse = torch.full_like(found, 1 / self.scale)
            internals.unscale_each(gradients, found, inverse)

    def skips(self, optimizer: Optimizer) -> bool:
        if not self._overflowed.pop(optimizer, None):
            self._clean_steps += 1
            if self._clean_steps == GROWTH_STEPS:
                self.scale, self._clean_steps = 2 * self.scale, 0
            return False
        self.scale, self._clean_steps = self.scale / 2, 0
        for parameter in parameters_of([optimizer]):
            parameter.grad = None  # with no gradients, its step changes nothing
        return True

    def _gradients(self) -> list[tuple[Optimizer | None, list[Tensor]]]:
        events = self._events
        known = len(events.models), sum(len(optimizer.param_groups) for optimizer in events.optimizers)
        if known != self._known:
            owners: dict[Tensor, Optimizer | None] = {}
            for model in events.models:
                owners |= dict.fromkeys(model.parameters())
            for optimizer in events.optimizers:
                owners |= dict.fromkeys(parameters_of([optimizer]), optimizer)
            self._known, self._groups = known, {}
            for parameter, owner in owners.items():
                self._groups.setdefault(owner, []).append(parameter)
        found = []
        for owner, parameters in self._groups.items():
            present = (parameter.grad for parameter in parameters if parameter.grad is not None)
            if gradients := [internals.stored_values(grad) if grad.is_sparse else grad for grad in present]:
                found.append((owner, gradients))
        return found


class KeptLayers(Listener):
    """A model is known only from its first call, so its layers are kept from then on."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._names: Sequence[str] = ()
        self._layers: dict[str, nn.Module] = {}
        self._undo = ExitStack()
        self._has_compiled_function = False

    def choose(self, names: Sequence[str]) -> None:
        """Replaces the layers that were chosen before."""
        self._undo.close()
        self._names = names
        self._keep_those_known()

    def calling(self, model: nn.Module | None, inputs: Inputs) -> Inputs:
        if model is None:
            self._has_compiled_function = True
        elif model not in self._events.models:
            self._layers |= recipes.layers_of(model, self._events.prefix_of(model))
            try:
                self._keep_those_known()
            except UsageError as error:
                raise Refusal(error) from None
        return inputs

    def require_all(self) -> None:
        """Raises UsageError if a name is in none of the models that the script has called so far."""
        try:
            recipes.keep(self._layers, [name for name in self._names if name not in self._layers])
        except UsageError as error:
            if not self._has_compiled_function:
                raise
            raise UsageError(
                f"{error} ampbench cannot reach a model inside a compiled function, so call ampbench.apply "
                "in the script."
            ) from None

    def _keep_those_known(self) -> None:
        known = [name for name in self._names if name in self._layers]
        self._undo.enter_context(recipes.kept(self._layers, known))
