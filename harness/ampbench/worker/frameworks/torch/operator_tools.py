"""PyTorch's single operators and its profiler."""

import re
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from ampbench.errors import Unsupported
from ampbench.protocols.auditable import Array
from ampbench.protocols.operator_tools import Kind, OperatorTime, kind_by_name
from ampbench.protocols.task import Stepper
from ampbench.worker.audit.arithmetic import PROFILER_OVERHEAD
from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.speed_options import channels_last

DTYPES = {
    "fp64": torch.float64,
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}
KINDS: dict[Kind, re.Pattern[str]] = {
    "cast": re.compile("_to_copy"),
    "convolution": re.compile("convolution(_backward)?"),
    "matmul": re.compile(
        r"(add|badd|addb|b|_scaled_)?mm_?|(add)?mv|_addmm_activation|_scaled_dot_product_(flash|eff|cudnn).*"
        r"|(mkldnn_rnn_layer|_cudnn_rnn)(_backward)?|_native_multi_head_attention|_transformer_encoder_layer_fwd"
    ),
}
COMPILED = ("CompiledFunction", "Torch-Compiled", "## Call Compiled", "mkldnn::", "mkl::")
COMPILED_KINDS: dict[Kind, str] = {
    "convolution": "_convolution_pointwise|_tem_.*conv",
    "matmul": "::_(mkl_)?linear|_tem_|gemm",
}
CUDA_CALL = re.compile("cu(da)?[A-Z]")


class TorchOperatorTools:
    def __init__(self, device: torch.device, number_format: str) -> None:
        self._device, self._dtype = device, DTYPES.get(number_format)

    def operation(self, left: Array, right: Array) -> Callable[[], Array]:
        if self._dtype is None:
            raise Unsupported("There is no probe of single operators in this format.")
        first, second = (torch.from_numpy(array).to(self._device, self._dtype) for array in (left, right))
        if left.ndim == 2:
            return lambda: first @ second
        first, second = channels_last(first), channels_last(second)  # the layout that tensor cores work in
        return lambda: torch.conv2d(first, second)

    def wait(self, result: Array) -> None:
        torch.get_device_module(self._device).synchronize()

    def to_host(self, result: Array) -> Array:
        return result.float().numpy(force=True)

    def profile(self, stepper: Stepper, run: Callable[[], object]) -> list[OperatorTime]:
        on_card = self._device.type == "cuda"
        activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA] if on_card else [ProfilerActivity.CPU]
        # A script runs on the main thread, and the commands on another.
        steps_elsewhere = threading.current_thread() is not threading.main_thread()
        config = internals.ProfilerConfig(profile_all_threads=True) if steps_elsewhere else None
        with profile(activities=activities, experimental_config=config) as profiler:
            run()
        found = []
        for event in profiler.events() or []:
            if event.device_type.name != "CPU":
                continue  # a kernel's time is also in the event that launched it
            if event.name in PROFILER_OVERHEAD or CUDA_CALL.match(event.name):
                continue  # numbered apart from operators, it gets the kernels of the one with the same id
            micros = event.self_device_time_total if on_card else event.self_cpu_time_total
            owner, kind = _owner(event)
            if owner:
                name = owner.name.removeprefix("aten::")
                found.append(OperatorTime(name, kind, micros / 1e6, calls=int(owner is event)))
            elif micros and (on_card or event.name.startswith(COMPILED)):  # an extension's or a compiler's
                found.append(OperatorTime(event.name, kind_by_name(event.name, COMPILED_KINDS), micros / 1e6))
        return found

    def threads(self, count: int | None = None) -> int | None:
        before = torch.get_num_threads()
        if count:
            torch.set_num_threads(count)
        return before


def _owner(event: Any) -> tuple[Any, Kind]:
    """An event's time belongs to a heavy operator or a cast that encloses it, or else to the outermost."""
    operators = []
    while event:
        if event.name.startswith("aten::"):
            operators.append(event)
        event = event.cpu_parent
    for operator in reversed(operators):
        for kind, pattern in KINDS.items():
            if pattern.fullmatch(operator.name.removeprefix("aten::")):
                return operator, kind
    return (operators[-1] if operators else None), "other"
