"""Prints the type that each of many calls gives under autocast, or that it is refused.

Usage: autocast_types.py cpu|as-cuda|cuda. The last needs a card, real or simulated.
"""

import json
import sys

import torch
from torch import nn
from torch.nn import functional

from ampbench.worker.frameworks.torch.cuda_rules import follow_cuda_rules

if sys.argv[1] == "as-cuda":
    follow_cuda_rules()
DEVICE = "cuda" if sys.argv[1] == "cuda" else "cpu"


class Doubling(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
    def forward(context, x):
        return 2 * x


def without_cuda_autocast(narrow, wide):
    with torch.autocast("cuda", enabled=False):
        return wide @ wide


def on_device(module):
    return module.to(DEVICE)


CALLS = {
    "pow": lambda narrow, wide: narrow**2,
    "sum": lambda narrow, wide: narrow.sum(1),
    "sum to a type": lambda narrow, wide: narrow.sum(dtype=narrow.dtype),
    "mean": lambda narrow, wide: narrow.mean(),
    "norm": lambda narrow, wide: torch.ops.aten.norm.Scalar(narrow, 2),
    "softmax": lambda narrow, wide: narrow.softmax(1),
    "layer_norm": lambda narrow, wide: on_device(nn.LayerNorm(4))(narrow),
    "einsum": lambda narrow, wide: torch.einsum("ij,jk", wide, wide),
    "double matmul": lambda narrow, wide: wide.double() @ wide.double(),
    "addcmul": lambda narrow, wide: torch.addcmul(narrow, narrow, wide),
    "stack": lambda narrow, wide: torch.stack([narrow, wide]),
    "index_put": lambda narrow, wide: narrow.index_put((wide[0] > 0,), wide[0]),
    "same padding": lambda narrow, wide: on_device(nn.Conv1d(4, 4, 3, padding="same"))(wide),
    "reflection": lambda narrow, wide: functional.pad(narrow, (1, 1), mode="reflect"),
    "interpolate": lambda narrow, wide: functional.interpolate(narrow[None], scale_factor=2),
    "cross_entropy": lambda narrow, wide: functional.cross_entropy(narrow, wide.argmax(1)),
    "binary_cross_entropy": lambda narrow, wide: functional.binary_cross_entropy(wide, wide),
    "lstm": lambda narrow, wide: on_device(nn.LSTM(4, 4))(wide)[0],
    "attention": lambda narrow, wide: functional.scaled_dot_product_attention(*[wide[None, None]] * 3),
    "custom_fwd": lambda narrow, wide: Doubling.apply(narrow),
    "switched off": without_cuda_autocast,
    "asks": lambda narrow, wide: (
        wide.to(torch.get_autocast_dtype("cuda")) if torch.is_autocast_enabled() else wide
    ),
}
found = {}
for dtype in (torch.float16, torch.bfloat16):
    for name, call in CALLS.items():
        wide = torch.rand(4, 4, device=DEVICE)
        try:
            with torch.autocast(DEVICE, dtype):
                found[f"{name} in {dtype}"] = str(call(wide.to(dtype), wide).dtype)
        except RuntimeError:
            found[f"{name} in {dtype}"] = "refused"
print(json.dumps(found))
