"""Makes weights fake, so that a step computes nothing and holds no memory.

Only parameters, and what comes of them, are fake. Data, masks and step counters stay real, so that loaders,
tokenizers and checks of a mask work as they are.
"""

import re
from collections.abc import Callable
from functools import cache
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

ASKS_OF_A_NUMBER = re.compile(r"aten::(_local_scalar_dense|isnan|isinf|eq|ne|[lg][te])\b")


class ReadingZeros(internals.FakeTensorMode):
    """A fake float, such as a loss, reads as 0. Any other value may decide a shape, and so raises."""

    # There, a count that is read back is a script's accuracy or the like.
    is_between_steps: Callable[[], bool] = staticmethod(lambda: False)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if ASKS_OF_A_NUMBER.match(func.name()) and all(map(self._may_read_as_zero, tensors_in(args))):
            args = internals.tree_map_only(
                FakeTensor, lambda one: torch.zeros(one.shape, dtype=one.dtype), args
            )
            return func(*args, **kwargs or {})
        return super().__torch_dispatch__(func, types, args, kwargs or {})

    def _may_read_as_zero(self, tensor: Tensor) -> bool:
        return tensor.numel() == 1 and (tensor.is_floating_point() or self.is_between_steps())


class FakeWeights:
    """Holds for the rest of this process."""

    def __init__(self) -> None:
        self.mode = ReadingZeros(allow_non_fake_inputs=True, allow_fallback_kernels=False)
        self._twins = WeakIdKeyDictionary()  # a weight that two layers share stays shared
        self._stale: WeakSet[Any] = WeakSet()  # real storages to which fake values were written
        register_module_parameter_registration_hook(self._fake)  # type: ignore[arg-type]
        internals.types_with_foreach.append(FakeTensor)
        patch(torch.utils, "swap_tensors", _swap)
        patch(
            FakeTensor,
            "__format__",
            lambda plain, fake, spec: plain(fake, spec) if fake.dim() else format(fake.item(), spec),
        )
        # A checkpoint is thrown away here. One that is loaded again has the wrong sizes, and so raises.
        patch(FakeTensor, "__reduce_ex__", lambda *_: (torch.zeros, (0,)))
        for method in ("numpy", "tolist"):
            patch(FakeTensor, method, self._read_out)

    def run(self, operator: Any, args: Any, kwargs: dict[str, Any], inputs: list[Tensor]) -> Any:
        real = [tensor for tensor in inputs if not isinstance(tensor, FakeTensor)]
        if len(real) == len(inputs) and not any(map(self._is_stale, real)):
            return operator(*args, **kwargs)
        if real:
            written = tensors_in(internals.written_by(operator, args, kwargs))
            self._stale.update(one.untyped_storage() for one in written if not isinstance(one, FakeTensor))
            args, kwargs = internals.tree_map_only(Tensor, self._like, (args, kwargs))
        return operator(*args, **kwargs)

    def _read_out(self, original: Any, fake: Tensor, **options: Any) -> Any:
        if not self.mode.is_between_steps():
            return original(fake, **options)
        with internals.without_modes():
            return getattr(torch.zeros(fake.shape, dtype=fake.dtype), original.__name__)(**options)

    def _is_stale(self, tensor: Tensor) -> bool:
        return tensor.layout == torch.strided and tensor.untyped_storage() in self._stale

    def empty_like(self, tensor: Tensor) -> Tensor:
        with self.mode:
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")

    def _like(self, tensor: Tensor) -> Tensor:
        return tensor if isinstance(tensor, FakeTensor) else self.empty_like(tensor)

    def _fake(self, module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter | None:
        if type(parameter) is not nn.Parameter or not parameter.is_cpu:
            return None
        if parameter not in self._twins:
            self._twins[parameter] = nn.Parameter(self._like(parameter), parameter.requires_grad)
        return self._twins[parameter]  # type: ignore[no-any-return]


fake_weights = cache(FakeWeights)


def _swap(original: Any, old: Tensor, new: Tensor) -> None:
    """`Module.to` would swap a fake weight for its converted form, and then refuse its own swap."""
    if isinstance(old, FakeTensor):
        old.data = new.data
    else:
        original(old, new)
