"""Keeps a recipe's layers in fp32, in the models that a script calls."""

from collections.abc import Sequence
from contextlib import ExitStack

from torch import nn

from ampbench.errors import UsageError
from ampbench.worker.frameworks.torch import recipes
from ampbench.worker.frameworks.torch.scripts.events import Events, Inputs, Listener
from ampbench.worker.scripts.process import Refusal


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
