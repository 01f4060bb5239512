"""Knows a script's models, and gives their layers the names that `named_modules()` does."""

import sys
import traceback

from torch import nn

from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.recipes import layers_of, unwrapped


class Models:
    """The layers of the first model that trains have their own names.

    Any other model's start with its class and its number, as in `Critic2.head`.
    """

    def __init__(self) -> None:
        self.whole: list[nn.Module] = []
        self.called: set[nn.Module] = set()  # by the script itself. Some may be parts of a whole model
        self.parameters: dict[nn.Parameter, None] = {}
        self._has_trained = False

    def meet(self, module: nn.Module) -> bool:
        """Takes note of a call. Gives whether any names have changed."""
        may_be_first = not self._has_trained and internals.will_be_differentiated()
        if module in self.called and not may_be_first:
            return False
        self.called.add(module)
        before, whole = list(self.whole), _outermost_owner(module)[0]
        if owners := [model for model in self.whole if _holds(model, unwrapped(module))]:
            whole = owners[0]
        elif not self._has_trained or any(weight not in self.parameters for weight in module.parameters()):
            others = [model for model in self.whole if self._has_trained or not _holds(whole, model)]
            self.whole = [*others, whole]
            self.parameters |= dict.fromkeys(whole.parameters())
        if may_be_first and any(weight.requires_grad for weight in module.parameters()):
            self.whole.sort(key=lambda model: model is not whole)
            self._has_trained = True
        return self.whole != before

    def await_training(self) -> None:
        """The next model to be called with gradients is the first that trains."""
        self._has_trained = False

    @property
    def prefixes(self) -> dict[nn.Module, str]:
        return {
            model: f"{type(unwrapped(model)).__name__}{number}" if number > 1 else ""
            for number, model in enumerate(self.whole, start=1)
        }

    @property
    def layers(self) -> dict[str, nn.Module]:
        named = (layers_of(model, prefix) for model, prefix in self.prefixes.items())
        return {name: layer for layers in named for name, layer in layers.items()}


def is_being_built(module: nn.Module) -> bool:
    """Some models run their layers in their constructor, to learn the sizes of the outputs."""
    return _outermost_owner(module)[1]


def _outermost_owner(module: nn.Module) -> tuple[nn.Module, bool]:
    """A method such as `model.loss(batch)` calls a model's layers although the model itself is not called.

    Also gives whether that method is the constructor.
    """
    owner, is_constructor = module, False
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_varnames[:1] == ("self",):
            caller = frame.f_locals.get("self")
            if isinstance(caller, nn.Module) and _holds(caller, owner):
                owner, is_constructor = caller, is_constructor or frame.f_code.co_name == "__init__"
    return owner, is_constructor


def _holds(model: nn.Module, part: nn.Module) -> bool:
    return any(layer is part for layer in model.modules())
