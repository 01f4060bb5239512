"""Importing this gives the process a simulated card, under the CUDA build of PyTorch.

cuDNN, NCCL and Triton need a real one. So PyTorch runs without cuDNN, gloo serves as NCCL, and
torch.compile stops short of generating kernels.
"""

import ctypes
import os
import warnings
from functools import partial

ctypes.CDLL(os.environ["SIMULATED_RUNTIME"], ctypes.RTLD_GLOBAL)  # must come before PyTorch's own

import card_kernels  # noqa: E402
import torch  # noqa: E402

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # PyTorch says that its kernels are being replaced
    KERNELS = card_kernels.install()
torch.backends.cudnn.enabled = False
torch.compile = partial(torch.compile, backend="aot_eager")

_init_process_group = torch.distributed.init_process_group


def _through_gloo(backend, **options):
    print("Backend asked for:", backend)
    _init_process_group("gloo", **options)


torch.distributed.init_process_group = _through_gloo
