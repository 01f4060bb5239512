"""Runs PyTorch's profiler beside the line tracer, and reads operators, kernels and allocations from it."""

import math
import re
import time
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from ampbench.messages.experiments import (
    BACKWARD,
    COMPILED_CODE,
    DATA,
    FORWARD,
    OPTIMIZER,
    REST,
    TRANSFER,
    Copied,
)
from ampbench.protocols.operator_tools import Kind, kind_by_name
from ampbench.worker.audit.arithmetic import PROFILER_OVERHEAD
from ampbench.worker.data.nesting import arrays_in
from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.optimizers import parameters_of
from ampbench.worker.frameworks.torch.recipes import unwrapped
from ampbench.worker.profiling.profile import Allocation, Call, Profile, Stepped, Work
from ampbench.worker.profiling.tracer import LAYER, LineTracer

HEAVY: dict[Kind, str] = {
    "convolution": "^convolution(_backward)?$|_convolution_pointwise|_tem_.*conv",
    "matmul": r"^((add|baddb|addb|b|_scaled_|_grouped_|_int_)?mm_?|(add)?mv|_addmm_activation"
    r"|_scaled_dot_product_(flash|eff|cudnn).*|(mkldnn_rnn_layer|_cudnn_rnn)(_backward)?"
    r"|_native_multi_head_attention|_transformer_encoder_layer_fwd)$|::_(mkl_)?linear|_tem_|gemm",
}
COMPILED = ("CompiledFunction", "Torch-Compiled", "## Call Compiled")
LAUNCHES = re.compile("Launch|Memcpy|Memset")
BACKWARD_NODE = "autograd::engine::evaluate_function: "
# A role for each function whose file and name match.
ROLES = {
    LAYER: rf"torch/nn/modules/module\.py:{internals.CALLS_A_LAYER}$",
    REST: r"scripts/events\.py:closure_first$",
    FORWARD: r"torch/_dynamo/eval_frame\.py:compile_wrapper$",
    BACKWARD: r"torch/(_tensor|autograd/__init__)\.py:(backward|grad)$|internals\.py:backward_below",
    OPTIMIZER: r"torch/(optim|nn/utils/clip_grad|amp/grad_scaler\.py:(step|unscale_|update)$)",
    DATA: r"torch/utils/data/dataloader\.py",
}


class TorchProfiler:
    def __init__(self, device: torch.device, stepped: Stepped) -> None:
        self._device, self._stepped = device, stepped
        self._names = {layer: name for name, layer in reversed(list(stepped.layers.items()))}
        activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if device.type == "cuda" else [])]
        self._profiler = profile(activities=activities, record_shapes=True, profile_memory=True)
        self._tracer, self._running = LineTracer(self), ExitStack()

    def __enter__(self) -> None:
        self._running.enter_context(self._profiler)
        self._offset = time.time_ns() - time.perf_counter_ns()  # the profiler keeps the wall clock's time
        self._running.enter_context(self._tracer)

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def role_of(self, code: CodeType) -> str | None:
        function = f"{code.co_filename}:{code.co_name}"
        return next((role for role, pattern in ROLES.items() if re.search(pattern, function)), None)

    def layer_in(self, frame: FrameType) -> str | None:
        module = frame.f_locals["self"]
        return self._names.get(module) or self._names.get(unwrapped(module))

    def profile(self) -> Profile:
        weights = {
            weight: f"{name}.{key}".removeprefix("(model).")
            for layer, name in self._names.items()
            for key, weight in layer.named_parameters(recurse=False)
        }
        reader = _Reader(Profile(self._tracer), self._device, self._offset, weights)
        roots, events = internals.profiled_events(self._profiler)
        for root in sorted(roots, key=lambda event: event.start_time_ns):
            reader.read(root, None, None)
        if self._device.type == "cuda":
            reader.read_kernels(events)
        found, optimizers = reader.found, list(self._stepped.optimizers)
        found.allocations.sort(key=lambda allocation: allocation.time)
        found.allocated_before = min(reader.before, default=(0, None))[1]
        buffers = (buffer for layer in self._names for buffer in layer.buffers(recurse=False))
        found.lasting = {
            "weights": self._bytes({*weights, *buffers}),
            "gradients": self._bytes(one for one in parameters_of(optimizers) if one.requires_grad),
            "optimiser state": self._bytes(arrays_in([list(one.state.values()) for one in optimizers])),
        }
        return found

    def _bytes(self, tensors: Iterable[Any]) -> int:
        here = (one for one in tensors if torch.is_tensor(one) and one.device.type == self._device.type)
        return sum(tensor.numel() * tensor.element_size() for tensor in here if tensor.is_floating_point())


class _Reader:
    """An event's time is a heavy operator's or a copy's if it is within one, and else the outermost's."""

    def __init__(self, found: Profile, device: torch.device, offset: int, weights: dict[Any, str]) -> None:
        self.found, self._device, self._offset = found, device, offset
        self.before: list[tuple[int, int]] = []  # at each allocation's time, the bytes allocated until then
        self._weights = {
            weight.untyped_storage().data_ptr(): (name, weight.requires_grad)
            for weight, name in weights.items()
            if type(weight) is torch.nn.Parameter and weight.layout == torch.strided
        }
        self._forward: dict[int, Call] = {}  # by the number of the autograd node that each made
        self._launchers: dict[int, Call] = {}  # by the id with which kernels refer to an event

    def read(self, event: Any, owner: Call | None, forward: Call | None) -> None:
        """`forward` is the call whose gradient is being computed."""
        start, end = event.start_time_ns - self._offset, event.end_time_ns - self._offset
        fields, middle = event.extra_fields, (start + end) // 2
        if event.tag == internals.EventType.Allocation and fields.device.type == self._device.type:
            made = owner or (forward and Call("", "other", forward.part_of, start, forward.time))
            self.found.allocations.append(Allocation(start, fields.ptr, fields.alloc_size, made))
            if self._device.type != "cpu":  # whose total leaves out what was made before the profile
                self.before.append((start, fields.total_allocated - fields.alloc_size))
        if event.tag != internals.EventType.TorchOp:
            return
        self.found.event_times.append(start)
        name = event.name.removeprefix("aten::")
        if is_node := name.startswith(BACKWARD_NODE):
            owner, forward = None, self._forward.get(fields.sequence_number)
        elif "::" in event.name or name.startswith(COMPILED):
            owner = self._owner(event, name, middle, owner, forward)
        # A compiler's kernel, or an extension's, may be launched from no operator.
        own = owner
        if not owner or (owner.name == COMPILED_CODE and not name.startswith(COMPILED)):
            part_of = (owner or forward or Call("", "", name, 0)).part_of
            own = Call(name, kind_by_name(name, HEAVY), part_of, middle, forward.time if forward else None)
        assert own
        self._launchers[event.correlation_id] = own
        if fields.sequence_number >= 0 and not (forward or is_node):
            self._forward[fields.sequence_number] = own
        inner = [child for child in event.children if child.tag == internals.EventType.TorchOp]
        if owner and self._device.type != "cuda":
            edges = [
                time - self._offset for child in inner for time in (child.start_time_ns, child.end_time_ns)
            ]
            stretches = zip([start, *edges[1::2]], [*edges[::2], end], strict=True)
            self.found.work += [Work(begin, until, owner, name) for begin, until in stretches]
        for child in event.children:
            self.read(child, owner, forward)

    def _owner(self, event: Any, name: str, time: int, outer: Call | None, forward: Call | None) -> Call:
        kind, copy = kind_by_name(name, HEAVY), _copy_in(event) if name in ("_to_copy", "clone") else None
        if outer and outer.name == COMPILED_CODE:
            outer = outer if name.startswith(COMPILED) else None
        if outer and outer.dtype and outer.name == name:  # autocast calls it again, with its operands cast
            outer.dtype = _dtype_in(event)
        if outer and (outer.copied or not (copy or outer.kind == "other" != kind)):
            return outer
        name = COMPILED_CODE if name.startswith(COMPILED) else name
        called = forward or outer
        call = Call(name, kind, called.part_of if called else name, time, forward.time if forward else None)
        if copy:
            self._describe_copy(call, *copy)
        elif kind != "other":
            call.dtype = _dtype_in(event)
        return call

    def _describe_copy(self, call: Call, copy: Any, source: Any) -> None:
        if copy.device.type != source.device.type:
            call.name = TRANSFER
        else:
            call.name, call.kind = ("copy", "other") if copy.dtype == source.dtype else ("cast", "cast")
        stored = [size for size, stride in zip(source.sizes, source.strides, strict=False) if stride]
        name, is_trained = self._weights.get(source.storage_data_ptr, (None, False))
        sizes = math.prod(stored) * source.dtype.itemsize, math.prod(copy.sizes) * copy.dtype.itemsize
        is_expanded = math.prod(stored) < math.prod(source.sizes)
        call.copied = Copied(name, tuple(source.sizes), *sizes, is_expanded, is_trained)
        call.source = name or (source.allocation_id, *source.sizes, source.impl_ptr)

    def read_kernels(self, events: list[Any]) -> None:
        spans = [(event, event.start_ns() - self._offset, event.end_ns() - self._offset) for event in events]
        on_host = [span for span in spans if span[0].device_type().name == "CPU"]
        runtime = sorted(
            (span for span in on_host if re.match("cu(da)?[A-Z]", span[0].name())), key=lambda span: span[1]
        )
        launched = {event.correlation_id(): start for event, start, _ in runtime}
        for event, start, end in spans:
            name = event.name()
            if event.device_type().name == "CUDA" and not event.is_user_annotation():
                time = launched.get(event.correlation_id(), start)
                call = self._launchers.get(event.linked_correlation_id())
                if name not in PROFILER_OVERHEAD:
                    unknown = Call("kernel", kind_by_name(name, HEAVY), "kernel", time)
                    self.found.work.append(Work(start, end, call or unknown, name))
        # The profiler, and the loop that is profiled, each end by waiting for the whole device.
        last_work = max((start for event, start, _ in runtime if LAUNCHES.search(event.name())), default=0)
        runtime = [span for span in runtime if span[1] < last_work or "DeviceSync" not in span[0].name()]
        # A copy to the host waits in the copy's own call, and then synchronises.
        for (earlier, began, _), (event, start, end) in pairwise(runtime):
            if event.name().endswith("Synchronize"):
                self.found.waits.append((began if "Memcpy" in earlier.name() else start, end))


def _tensors(event: Any) -> list[Any]:
    return [given for given in event.extra_fields.inputs if hasattr(given, "strides")]


def _dtype_in(event: Any) -> str | None:
    """Gives its narrowest floating-point operand's. A mask or an index says nothing of the precision."""
    dtypes = (operand.dtype for operand in _tensors(event))
    narrowest = min(dtypes, key=lambda dtype: (not dtype.is_floating_point, dtype.itemsize), default=None)
    return narrowest and str(narrowest).removeprefix("torch.")


def _copy_in(event: Any) -> list[Any] | None:
    """Gives the copy that the event makes, and its source. A scalar counts only if it changes device."""
    copying = (_tensors(child) for child in event.children if child.name == "aten::copy_")
    pair = next((tensors for tensors in copying if len(tensors) == 2), None)
    return pair if pair and (pair[0].sizes or pair[0].device != pair[1].device) else None
