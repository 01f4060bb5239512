"""Records an fp32 evaluation's discrete choices, or its layers' outputs too, and replays them in others."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ampbench.messages.faults import Flip, Place
from ampbench.worker.audit.distance import rounded
from ampbench.worker.audit.observation import MASKED
from ampbench.worker.data.nesting import map_arrays
from ampbench.worker.diagnosis.frames import current_line
from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.dispatch import OperatorMode
from ampbench.worker.frameworks.torch.losses import floats_in
from ampbench.worker.frameworks.torch.places import Places, operator_name

# They give values and the positions that those came from.
SELECTIONS = {"topk", "sort", "max", "min", "kthvalue"}
COMPARISONS = {"gt", "ge", "lt", "le", "eq", "ne"}
DECISIONS = {"argmax", "argmin", "nms", "multinomial", "bucketize", "searchsorted", *COMPARISONS}
# Held only for fp32 inputs. An index that is worked out in 16 bits is a fault, and must show.
ROUNDINGS = {"floor", "ceil", "round", "trunc", "cast"}
MOST_HELD_BYTES = 2**32


class TorchHolder(OperatorMode):
    def __init__(self, names: Mapping[nn.Module, str], places: Places, of_layers: bool) -> None:
        super().__init__()
        self._names, self._places, self._of_layers = names, places, of_layers
        self._held: dict[tuple[object, int], Tensor] = {}  # by where it arose, and how often before
        self._calls: Counter[object] = Counter()
        self._is_recording, self._in_a_hook, self._bytes = True, False, 0
        self._bits: int | None = None
        self._flipped: dict[Place, list[int]] = {}
        self.layer_errors: dict[str, float] = {}

    @property
    def is_empty(self) -> bool:
        return not self._held

    @property
    def flips(self) -> list[Flip]:
        return [Flip(place, changed / count) for place, (changed, count) in self._flipped.items() if changed]

    @contextmanager
    def recording(self) -> Iterator[None]:
        with self._in_force():
            yield
        self._is_recording = False

    @contextmanager
    def replaying(self, bits: int | None = None) -> Iterator[None]:
        self._bits, self._flipped, self.layer_errors = bits, {}, {}
        with self._in_force():
            yield

    @contextmanager
    def _in_force(self) -> Iterator[None]:
        self._calls.clear()
        with self._places.following(), self, ExitStack() as stack:
            if self._of_layers:
                stack.enter_context(nn.modules.module.register_module_forward_hook(self._after_layer))
            yield

    def run(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        output, name = operator(*args, **kwargs), operator_name(operator)
        is_gradient = self._places.is_backward and not torch.is_grad_enabled()
        if self._in_a_hook or is_gradient or not _is_a_choice(name, args, output) or not current_line()[0]:
            return output
        own = output[1] if name in SELECTIONS else output
        place = self._places.here(operator)
        # An extension's autocast rule may be in Python, which puts its operator on another line.
        where = place if operator.namespace == "aten" else (place.layer, name)
        held = self._exchange((where, tuple(args[0].shape)), own)
        if held is None or (name in ROUNDINGS and args[0].element_size() < 4):
            return output
        held = held.to(own.device, own.dtype, copy=True)
        totals = self._flipped.setdefault(place, [0, 0])
        totals[0] += int((own != held).sum()) if own.shape == held.shape else abs(own.numel() - held.numel())
        totals[1] += max(own.numel(), held.numel())
        if name not in SELECTIONS:
            return output.copy_(held) if internals.works_in_place(operator) else held
        axis = internals.named_arguments(operator, args, kwargs).get("dim", -1)
        positions = held if held.dim() == args[0].dim() else held.unsqueeze(axis)
        return args[0].gather(axis, positions).reshape(held.shape), held

    def _exchange(self, where: object, own: Tensor) -> Tensor | None:
        """Records `own`, or gives what was recorded in its place."""
        key = where, self._calls[where]
        self._calls[where] += 1
        if not self._is_recording:
            return self._held.get(key)
        self._bytes += own.nbytes
        if self._bytes > MOST_HELD_BYTES:
            raise MemoryError("There is too much to hold. A smaller batch would do.")
        self._held[key] = own.detach().to("cpu", copy=True)
        return None

    def _after_layer(self, layer: nn.Module, args: Any, output: Any) -> Any:
        if layer not in self._names or not floats_in(output):
            return None
        name, self._in_a_hook = self._names[layer], True
        try:
            changed = map_arrays(lambda tensor: self._replaced(name, tensor), output)
        finally:
            self._in_a_hook = False
        return None if self._is_recording else changed

    def _replaced(self, name: str, own: Any) -> Any:
        if not floats_in(own) or (held := self._exchange(name, own)) is None or held.shape != own.shape:
            return own
        usable = held.isfinite() & (held > MASKED)
        exact = held.where(usable, 0).double()
        if size := float(exact.norm()):
            error = float((own.detach().cpu().where(usable, 0) - exact).norm()) / size
            self.layer_errors[name] = max(error, self.layer_errors.get(name, 0))
        if self._bits:
            held = torch.as_tensor(rounded(held.numpy(), self._bits))
        return _WithValue.apply(own, held.to(own.device, own.dtype))


class _WithValue(torch.autograd.Function):
    """Gives other values in a tensor's place, and lets its gradient through."""

    @staticmethod
    def forward(ctx: Any, own: Tensor, value: Tensor) -> Tensor:
        return torch.empty_like(own).copy_(value)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0], None


def _is_a_choice(name: str, args: Any, output: Any) -> bool:
    if not args or not isinstance(args[0], Tensor) or not args[0].is_floating_point() or args[0].is_nested:
        return False
    if name in SELECTIONS:
        return isinstance(output, tuple) and args[0].dim() > 0
    if name == "cast":
        return not output.is_floating_point() and not output.is_complex()
    return name in DECISIONS or name in ROUNDINGS
