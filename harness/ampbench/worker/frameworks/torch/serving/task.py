"""A model that is served, opened for audits."""

from typing import Any

import torch

from ampbench.protocols.auditable import Array, Batch
from ampbench.protocols.framework import Setting
from ampbench.worker.frameworks.torch.diagnosis.task import TorchDiagnosableTask
from ampbench.worker.frameworks.torch.serving.steppers import GeneratingStepper, InferenceStepper


class ServedTask(TorchDiagnosableTask):
    """It takes the baseline's weights, and prunes or quantises them as the timed cell does."""

    def __init__(self, stepper: InferenceStepper, setting: Setting) -> None:
        super().__init__(stepper, setting)
        self._compression, self._loaded = stepper.compression, dict[str, Any]()

    def next_batch(self) -> Batch:
        batch, stepper = super().next_batch(), self._stepper
        if not isinstance(stepper, GeneratingStepper):
            return batch
        with self.untimed():
            return stepper.with_own_tokens(batch)

    def weights(self) -> dict[str, Array]:
        compressed = {}
        for layer, source in self._compression.layers.items():
            weight = self._compression.dense_weight(layer)
            compressed[source.name] = self.to_host(weight.T if source.is_transposed else weight)
        return compressed | super().weights()

    def trainable(self) -> list[str]:
        state = self._state()
        plain = (name for name in super().trainable() if name in state)
        return list(dict.fromkeys([*plain, *(source.name for source in self._compression.layers.values())]))

    def load(self, weights: dict[str, Array]) -> None:
        super().load(weights)
        for layer, source in self._compression.layers.items() if weights is not self._loaded else ():
            weight = self.place(weights[source.name]).to(layer.weight.dtype)
            self._compression.set_weight(layer, weight.T.contiguous() if source.is_transposed else weight)
        self._loaded = weights

    def _state(self) -> dict[str, torch.Tensor]:
        """It leaves out the weights that are compressed, here or as they came."""
        compressed = {layer.weight for layer in self._compression.layers}
        return {
            name: tensor
            for name, tensor in super()._state().items()
            if tensor not in compressed and not hasattr(tensor, "__tensor_flatten__")
        }
