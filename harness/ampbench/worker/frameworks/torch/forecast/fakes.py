"""Makes weights fake, so that a step computes nothing and holds no memory.

Only parameters, and what comes of them, are fake. Data, masks and step counters stay real, so that loaders,
tokenizers and checks of a mask work as they are.
"""

from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils.weak import WeakIdKeyDictionary

from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.dispatch import tensors_in
from ampbench.worker.frameworks.torch.internals import FakeTensor
from ampbench.worker.replacing import patch


class FakeWeights:
    """Holds for the rest of this process."""

    def __init__(self) -> None:
        self._mode = internals.FakeTensorMode(allow_non_fake_inputs=True, allow_fallback_kernels=False)
        self._twins = WeakIdKeyDictionary()  # a weight that two layers share stays shared
        self._stale: WeakSet[Any] = WeakSet()  # real storages to which fake values were written
        register_module_parameter_registration_hook(self._fake)  # type: ignore[arg-type]
        internals.types_with_foreach.append(FakeTensor)
        patch(torch.utils, "swap_tensors", _swap)

    def run(self, operator: Any, args: Any, kwargs: dict[str, Any], inputs: list[Tensor]) -> Any:
        """A fake float, such as a loss, reads as 0. Any other value may decide a shape, and so raises."""
        real = [tensor for tensor in inputs if not isinstance(tensor, FakeTensor)]
        if len(real) == len(inputs) and not any(map(self._is_stale, real)):
            return operator(*args, **kwargs)
        if operator.name() == "aten::_local_scalar_dense" and args[0].is_floating_point():
            return 0.0
        for tensor in tensors_in(internals.written_by(operator, args, kwargs)) if real else ():
            if not isinstance(tensor, FakeTensor):
                self._stale.add(tensor.untyped_storage())
        if not real:
            return operator(*args, **kwargs)
        args, kwargs = internals.tree_map_only(Tensor, self._like, (args, kwargs))
        return operator(*args, **kwargs)

    def _is_stale(self, tensor: Tensor) -> bool:
        return tensor.layout == torch.strided and tensor.untyped_storage() in self._stale

    def _like(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, FakeTensor):
            return tensor
        with self._mode:
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")

    def _fake(self, module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter | None:
        if type(parameter) is not nn.Parameter or not parameter.is_cpu:
            return None
        if parameter not in self._twins:
            self._twins[parameter] = nn.Parameter(self._like(parameter), parameter.requires_grad)
        return self._twins[parameter]  # type: ignore[no-any-return]


def _swap(original: Any, old: Tensor, new: Tensor) -> None:
    """`Module.to` would swap a fake weight for its converted form, and then refuse its own swap."""
    if isinstance(old, FakeTensor):
        old.data = new.data
    else:
        original(old, new)
