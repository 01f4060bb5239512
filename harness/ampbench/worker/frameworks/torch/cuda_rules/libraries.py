"""Operators that CUDA's autocast leaves in 16 bits, and that only one of CUDA and the CPU can run that way.

PyTorch cannot be asked about CUDA's kernels without a card, so these lists are ours. A test holds them
against the types that PyTorch's own operator tests declare.
"""

from collections.abc import Mapping
from typing import Any

import torch

from ampbench.worker.frameworks.torch import internals
from ampbench.worker.frameworks.torch.internals import tree_leaves
from ampbench.worker.frameworks.torch.widening import NARROW, in_fp32

_LINALG = (
    "cholesky cholesky_ex cond det eig eigh eigvals eigvalsh householder_product inv inv_ex ldl_factor "
    "ldl_solve lstsq lu lu_factor lu_factor_ex lu_solve matrix_rank pinv qr slogdet solve solve_ex "
    "solve_triangular svd svdvals tensorinv tensorsolve"
)
_OTHERS = (
    "cholesky_inverse cholesky_solve ctc_loss geqrf histc igamma igammac inverse logdet lu_solve nanquantile "
    "orgqr ormqr pinverse quantile svd triangular_solve"
)
REFUSED = {*(f"linalg_{name}" for name in _LINALG.split()), *_OTHERS.split()}
TRANSFORMS = {"stft"} | {
    f"fft_{kind}{dimensions}"
    for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    for dimensions in ("", "2", "n")
}
ONLY_ON_CUDA = {"avg_pool3d", "polygamma", "rrelu"}
LIMITED = REFUSED | TRANSFORMS | ONLY_ON_CUDA


def run_or_refuse(operator: Any, args: Any, kwargs: Any) -> Any:
    tensors = (each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor))
    dtype = next((tensor.dtype for tensor in tensors if tensor.dtype in NARROW), None)
    if dtype is None:
        return operator(*args, **kwargs)
    name, typed = operator.overloadpacket.__name__, str(dtype).removeprefix("torch.")
    remedy = "CUDA's autocast does not cast its input, so call .float() on that first."
    # bfloat16 transforms came to CUDA together with their complex type.
    has_transforms = dtype == torch.float16 or hasattr(torch, "bcomplex32")
    if name in REFUSED or (name in TRANSFORMS and not has_transforms):
        raise RuntimeError(f"CUDA has no {typed} kernel for {name}. {remedy}")
    if name in TRANSFORMS:
        lengths = _signal_lengths(name, internals.named_arguments(operator, args, kwargs))
        if odd := [length for length in lengths if length & (length - 1)]:
            raise RuntimeError(
                f"cuFFT takes {typed} only at powers of two, and {name} got a length of {odd[0]}. {remedy}"
            )
    return in_fp32(operator, args, kwargs, dtype)


def _signal_lengths(name: str, arguments: Mapping[str, Any]) -> list[int]:
    if name == "stft":
        return [arguments["n_fft"]]
    if given := arguments.get("n") or arguments.get("s"):
        return [length for length in tree_leaves(given) if length > 0]
    shape = arguments["self"].shape
    usual = {"2": [-2, -1], "n": list(range(len(shape)))}.get(name[-1], [-1])
    chosen = arguments.get("dim")
    lengths = [shape[axis] for axis in (usual if chosen is None else tree_leaves(chosen))]
    if name.startswith(("fft_irfft", "fft_hfft")):  # the input is one half of a spectrum
        lengths[-1] = 2 * (lengths[-1] - 1)
    return lengths
