"""Replaces PyTorch's CUDA kernels with its CPU ones, run over the same memory.

Everything above the kernels is PyTorch's own: CUDA tensors and their caching allocator, CUDA's autocast,
autograd's device threads and GradScaler. This proves logic, and says nothing of speed.
"""

from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
NARROW = (torch.float16, torch.bfloat16)
# These allocate or describe memory, and launch no kernel.
LEFT_ALONE = {"empty", "empty_strided", "resize_", "set_", "is_set_to", "record_stream", "is_pinned"}
# These have no CUDA kernel of their own to replace.
ADDED = [
    aten.convolution.default,
    aten.convolution_backward.default,
    aten.copy_.default,
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default,
]
PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward"}
# Those that take tensors from the host beside a card's.
CROSS_DEVICE = {"copy_", "index", "_index_put_impl_"}
TF32_DROPPED_BITS = 13


def on_host(tensor):
    """The same memory, as a CPU tensor."""
    storage = tensor.untyped_storage()
    alias = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), torch.device("cpu"), storage.nbytes()
    )
    return torch.empty(0, dtype=tensor.dtype, device="cpu").set_(
        alias, tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def _device_of(name, leaves):
    tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
    # A card takes the host's zero-dimensional tensors as plain numbers.
    devices = list(dict.fromkeys(each.device for each in tensors if each.is_cuda or each.dim()))
    if len(devices) > 1 and name not in CROSS_DEVICE:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{devices[0]} and {devices[1]}! (in {name})"
        )
    named = [each for each in leaves if isinstance(each, torch.device)]
    return next(each for each in [*devices, *named] if each.type == "cuda")


def _as_tf32(tensor):
    bits = tensor.contiguous().view(torch.int32) + (1 << TF32_DROPPED_BITS - 1)
    return (bits >> TF32_DROPPED_BITS << TF32_DROPPED_BITS).view(torch.float32)


def _product(operator, *args, **kwargs):
    """As tensor cores do it: narrow operands, summed in fp32."""
    dtypes = {each.dtype for each in args if isinstance(each, torch.Tensor)}
    convolves = "convolution" in operator.name()
    flags = torch.backends.cudnn.conv if convolves else torch.backends.cuda.matmul
    if dtypes == {torch.float32} and flags.fp32_precision == "tf32":
        return operator(*(_as_tf32(each) if torch.is_tensor(each) else each for each in args), **kwargs)
    if len(dtypes) > 1 or kwargs.get("out") is not None or (dtype := dtypes.pop()) not in NARROW:
        return operator(*args, **kwargs)
    results = operator(*(each.float() if torch.is_tensor(each) else each for each in args), **kwargs)
    return tree_map(lambda each: each if each is None else each.to(dtype), results)


def _softmax(operator, scores, dim, half_to_float, **kwargs):
    """Only CUDA's kernel can widen as it goes."""
    return operator(scores.float() if half_to_float else scores, dim, False, **kwargs)


def _softmax_backward(operator, gradient, output, dim, input_dtype):
    return operator(gradient, output, dim, gradient.dtype).to(input_dtype)


def _int_mm(operator, left, right, **kwargs):
    if left.size(0) <= 16:
        raise RuntimeError(f"self.size(0) needs to be greater than 16, but got {left.size(0)}")
    return left.int() @ right.int()


ADAPTED = {
    "_int_mm": _int_mm,
    "histc": lambda operator, values, *args: operator(values.float(), *args).to(
        values.dtype
    ),  # takes integers
    **dict.fromkeys(PRODUCTS, _product),
    **dict.fromkeys(("_softmax", "_log_softmax"), _softmax),
    **dict.fromkeys(("_softmax_backward_data", "_log_softmax_backward_data"), _softmax_backward),
}


def _run(operator, *args, **kwargs):
    name = operator.overloadpacket.__name__
    device = _device_of(name, tree_leaves((args, kwargs)))
    originals = {}

    def to_host(value):
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if isinstance(value, torch.Generator):
            return None  # the CPU's kernels cannot draw from a card's
        if not isinstance(value, torch.Tensor) or not value.is_cuda:
            return value
        # An empty tensor may be an output that the kernel will resize.
        alias = on_host(value) if value.numel() else torch.empty(value.shape, dtype=value.dtype, device="cpu")
        originals[id(alias)] = value, alias
        return alias

    def to_card(value):
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in originals:
            result = torch.empty_like(value, device=device)
        elif (result := originals[id(value)][0]).numel():
            return result
        else:
            result.resize_(value.shape)
        if result.numel():
            on_host(result).copy_(value)
        return result

    with (
        torch._C._DisableAutocast(),
        torch._C.DisableTorchFunction(),
        torch._C._AutoDispatchBelowADInplaceOrView(),
    ):
        host_args, host_kwargs = tree_map(to_host, (args, kwargs))
        call = partial(ADAPTED[name], operator) if name in ADAPTED else operator
        results = call(*host_args, **host_kwargs)
        return args[0] if name == "copy_" else tree_map(to_card, results)


def _attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None, **options):
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(~attn_mask, -torch.inf)
    if dropout_p or query.dim() != 4 or not torch.backends.cuda.flash_sdp_enabled():
        arguments = query, key, value, attn_mask, dropout_p, is_causal
        return aten._scaled_dot_product_attention_math(*arguments, scale=scale, **options)[0]
    return aten._scaled_dot_product_flash_attention_for_cpu(
        query, key, value, 0.0, is_causal, attn_mask=attn_mask, scale=scale
    )[0]


def _biased(gates, bias):
    return gates if bias is None else gates + bias


def _lstm_cell(from_input, from_hidden, cell, input_bias=None, hidden_bias=None):
    gates = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


# In place of kernels that only CUDA has. Autograd goes through their parts.
COMPOSED = {
    "scaled_dot_product_attention": _attention,
    "_thnn_fused_lstm_cell": _lstm_cell,
    "mm.dtype": lambda left, right, dtype: left.to(dtype) @ right.to(dtype),
}


def _operators():
    has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key
    for qualified in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"):
        space, _, name = qualified.partition("::")
        name, _, overload = name.partition(".")
        if space == "aten" and name not in LEFT_ALONE and has_kernel(qualified, "CPU"):
            operator = getattr(getattr(aten, name), overload or "default")
            if not operator.is_view:
                yield operator
    yield from ADDED


def install():
    """Gives the library, which must be kept for as long as the kernels are wanted."""
    library = torch.library.Library("aten", "IMPL")
    for operator in _operators():
        kernel = torch.compiler.disable(partial(_run, operator))
        library.impl(operator, kernel, "CUDA", allow_override=True)
    for name, function in COMPOSED.items():
        for key in ("AutogradCUDA", "CUDA"):
            library.impl(name, function, key, allow_override=True)
    return library
