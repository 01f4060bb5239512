"""Fast 16-bit products for audits, on a CPU that has no 16-bit instructions. Never for timing.

Tensor cores multiply 16-bit operands and add in fp32. Widening the operands, running the fp32 kernel and
rounding its result gives the same, many times faster than the CPU's emulation.
"""

from typing import Any

import torch

from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.dispatch import OperatorMode, tensors_in
from ampbench.worker.frameworks.torch.internals import tree_map_only

NARROW = (torch.float16, torch.bfloat16)
ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
PRODUCTS = {
    *("mm", "addmm", "bmm", "baddbmm", "addbmm", "mv", "addmv"),
    *("convolution", "convolution_backward", ATTENTION, f"{ATTENTION}_backward"),
}


def in_fp32(operator: Any, args: Any, kwargs: Any, dtype: torch.dtype) -> Any:
    """Runs the operator on widened operands, and rounds its results to `dtype`."""

    def widened(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float() if tensor.dtype == dtype else tensor

    def rounded(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dtype == torch.complex64:  # few CPU operators take a 16-bit complex type
            return torch.complex(tensor.real.to(dtype).float(), tensor.imag.to(dtype).float())
        return tensor.to(dtype) if tensor.dtype == torch.float32 else tensor

    args, kwargs = tree_map_only(torch.Tensor, widened, (args, kwargs))
    results = operator(*args, **kwargs)
    if operator.overloadpacket.__name__ == ATTENTION:  # its second result is in fp32 for every operand type
        return rounded(results[0]), results[1]
    return tree_map_only(torch.Tensor, rounded, results)


class WidenedProducts(OperatorMode):
    def run(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = operator.overloadpacket.__name__
        if name in PRODUCTS and internals.is_default_overload(operator):
            operands = args[:3] if name.startswith(ATTENTION) else args
            dtypes = {tensor.dtype for tensor in tensors_in(operands)}
            # Operands of mixed types must still raise their error.
            if len(dtypes) == 1 and (dtype := dtypes.pop()) in NARROW:
                return in_fp32(operator, args, kwargs, dtype)
        return operator(*args, **kwargs)
