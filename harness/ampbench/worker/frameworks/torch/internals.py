"""Every private name of PyTorch's that ampbench uses. A release that lacks one is refused at once."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ampbench.errors import Unsupported

try:
    import torch._dynamo  # optimizers import it on first use; here it is done once for all workers
    from torch._C._profiler import _EventType as EventType
    from torch._inductor import config as inductor_config
    from torch._ops import HigherOrderOperator, OperatorBase
    from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
    from torch.overrides import _get_current_function_mode_stack as function_modes
    from torch.utils._device import DeviceContext as DeviceMode
    from torch.utils._foreach_utils import _foreach_supported_types as types_with_foreach
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._python_dispatch import _disable_current_modes as without_modes
    from torch.utils._python_dispatch import _get_current_dispatch_mode_stack as dispatch_modes
    from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
    from torch.utils.data.dataloader import _BaseDataLoaderIter as LoaderIterator

    Key, KeySet = torch._C.DispatchKey, torch._C.DispatchKeySet
    KEYS_BELOW_MODES = torch._C._dispatch_keyset_full_after(Key.Python)
    keys_of, without_keys = torch._C._dispatch_keys, torch._C._ExcludeDispatchKeyGuard
    operators_with_key = torch._C._dispatch_get_registrations_for_dispatch_key
    is_dispatched, _has_kernel = torch._C._dispatch_has_kernel, torch._C._dispatch_has_kernel_for_dispatch_key
    function_mode_count = torch._C._len_torch_function_stack
    without_function_modes = torch._C.DisableTorchFunction
    running_node, next_node_number = torch._C._current_autograd_node, torch._C._autograd._get_sequence_nr
    _forward_mode_is_on = torch._C._is_fwd_grad_enabled
    _run_backward = torch.autograd.graph._engine_run_backward
    multiply_each, unscale_each = torch._foreach_mul_, torch._amp_foreach_non_finite_check_and_unscale_
    copy_each, _norm_of_each = torch._foreach_copy_, torch._foreach_norm
    flattened: Callable[[list[Tensor]], Tensor] = torch._utils._flatten_dense_tensors
    _pop_function_mode: Callable[[], object] = torch.overrides._pop_mode
    _push_function_mode: Callable[[object], None] = torch.overrides._push_mode
    tensor_without_memory = Tensor._make_wrapper_subclass
    cast_for_custom_fwd = torch.amp.autocast_mode._cast
    CALLS_A_LAYER = torch.nn.Module._call_impl.__name__
    stored_count, stored_values = Tensor._nnz, Tensor._values  # of a sparse tensor
    # These are read from an object each time, so here it is only made sure that they exist.
    _operator, _autocast = torch.ops.aten.mm.default, torch.autocast("cpu", enabled=False)
    _PRESENT = (
        *(_operator._schema, _operator._op_dk, _operator._overloadname),
        *(_autocast._enabled, torch.amp.GradScaler("cpu", enabled=False)._enabled),
        *(Tensor._base, torch.nn.Module._apply, torch._dynamo.eval_frame._stance),
        torch._C._autograd._ProfilerResult.experimental_event_tree,
        *(torch.autograd.graph.Node._sequence_nr, torch.nn.Module()._buffers),
        torch.amp.GradScaler._get_scale_async,
    )
except (ImportError, AttributeError) as error:
    raise Unsupported(
        f"PyTorch {torch.__version__} lacks a private name that ampbench needs ({error}). ampbench is tested "
        "with PyTorch 2.11 and 2.14, so use one of those, or a later ampbench."
    ) from None

__all__ = [
    "DeviceMode",
    "EventType",
    "FakeTensor",
    "FakeTensorMode",
    "HigherOrderOperator",
    "LoaderIterator",
    "OperatorBase",
    "TorchDispatchMode",
    "dispatch_modes",
    "function_modes",
    "inductor_config",
    "tree_leaves",
    "tree_map",
    "tree_map_only",
    "types_with_foreach",
    "without_modes",
]
# For code that replaces them: a module's method, a function of autocast's, and an optimizer's flag.
CONVERT_TENSORS, CAST_FOR_CUSTOM_FWD, UNSCALES_BY_ITSELF = "_apply", "_cast", "_step_supports_amp_scaling"
BACKWARD_FRAME = _run_backward.__name__


@cache
def has_kernel(operator: Any, key: Any) -> bool:
    """Operators that only ask a tensor for its size or its device are unknown to the dispatcher."""
    return bool(is_dispatched(operator.name()) and _has_kernel(operator.name(), key))


def kernel_of(operator: Any, key: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: operator._op_dk(key, *args, **kwargs)


def named_arguments(operator: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip((argument.name for argument in operator._schema.arguments), args, strict=False)) | kwargs


def works_in_place(operator: Any) -> bool:
    return bool(operator._schema.is_mutable)


def written_by(operator: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """Gives the arguments that the operator changes."""
    named = named_arguments(operator, args, kwargs)
    changed = (one.name for one in operator._schema.arguments if one.alias_info and one.alias_info.is_write)
    return [named.get(name) for name in changed]


def is_default_overload(operator: Any) -> bool:
    return bool(operator._overloadname == "default")


def backward_function_of(node: Any) -> Any:
    """Of a custom autograd Function."""
    return node._forward_cls.backward


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def profiled_events(profiler: Any) -> tuple[list[Any], list[Any]]:
    """Gives the outermost events as trees, and every event as a list. Both come quicker than `events()`."""
    results = profiler.profiler.kineto_results
    return results.experimental_event_tree(), results.events()


def convert_tensors(model: torch.nn.Module, convert: Callable[[Tensor], Tensor]) -> None:
    model._apply(convert)


def viewed(tensor: Tensor) -> Tensor:
    """The tensor of which this one is a view, or else itself."""
    return tensor if tensor._base is None else tensor._base


def fp8_data(tensor: Tensor) -> Tensor | None:
    """torchao wraps fp8 data in a tensor that claims the dtype it came from."""
    return getattr(tensor, "_data", None)


def backward_below_function_modes(loss: Tensor, retain_graph: bool = False) -> None:
    """`loss.backward()` would switch those modes off, also for the checkpointed layers that run again."""
    gradient = torch.ones_like(loss)
    _run_backward((loss,), (gradient,), retain_graph, False, (), allow_unreachable=True, accumulate_grad=True)


def will_be_differentiated() -> bool:
    """Inside an autograd Function, as in an adjoint solver, both kinds of gradient are off for the while."""
    return torch.is_grad_enabled() or not (_forward_mode_is_on() or torch.is_inference_mode_enabled())


def compiling_is_off() -> bool:
    return torch._dynamo.eval_frame._stance.stance == "force_eager"


def is_on(autocast: Any) -> bool:
    return bool(autocast._enabled)


def switch_off(scaler: Any) -> None:
    scaler._enabled = False


def state_as_if_on(state_dict: Callable[[Any], Any], scaler: Any) -> Any:
    """A scaler that was switched off saves nothing, which the script's own could not load."""
    was_on, scaler._enabled = scaler._enabled, hasattr(scaler, "_init_scale")
    try:
        return state_dict(scaler)
    finally:
        scaler._enabled = was_on


def scale_of(scaler: Any) -> Tensor:
    """Gives it where it is, since `get_scale` would wait for the card."""
    return scaler._get_scale_async()  # type: ignore[no-any-return]


def total_norm(tensors: list[Tensor], device: torch.device) -> Tensor:
    """It is worked out in fp32, whatever their types."""
    if any(tensor.dtype not in (torch.float32, torch.float16, torch.bfloat16) for tensor in tensors):
        norms = [norm.float() for norm in _norm_of_each(tensors)]
    else:
        norms = list(_norm_of_each(tensors, 2, torch.float32))
    if any(norm.device != device for norm in norms):
        norms = [norm.to(device, non_blocking=device.type != "cpu") for norm in norms]
    return torch.linalg.vector_norm(torch.stack(norms))  # type: ignore[no-any-return]


def buffers_of(layer: torch.nn.Module) -> dict[str, Tensor | None]:
    """This is the layer's own dict, so it shows a buffer that has been replaced."""
    return layer._buffers


def add_function_mode_for_good(mode: object) -> None:
    """It goes under the modes of open `with` blocks, each of which takes the top one away when it ends."""
    others = [_pop_function_mode() for _ in range(function_mode_count())][::-1]
    is_default_device = bool(others) and hasattr(others[0], "old_device")  # which must stay at the bottom
    for pushed in (*others[:is_default_device], mode, *others[is_default_device:]):
        _push_function_mode(pushed)


def remove_function_mode(mode: object) -> None:
    """The modes that were entered after it stay."""
    for other in reversed([_pop_function_mode() for _ in range(function_mode_count())]):
        if other is not mode:
            _push_function_mode(other)
