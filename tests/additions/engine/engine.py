"""A new framework, with a number format of its own. It only infers, against PyTorch's fp32."""

from dataclasses import replace

from ampbench.protocols.precision import Format, Precision
from ampbench.worker.frameworks.torch import TORCH

BINARY16 = Format("float16", 11, 65504.0, 2.0**-14, needs="fp32")
ENGINE = replace(
    TORCH,
    title="Engine",
    adapter="engine:adapter",
    precisions=(
        Precision("fp32", "fp32", "single precision"),
        Precision("binary16", "binary16", "IEEE half precision", definition=BINARY16),
    ),
    wheels=None,
    imitates=(),
    modes=("infer",),
    baseline="torch",
)


def __getattr__(name):
    """The adapter, which imports the framework, and so is made only in a worker."""
    if name != "adapter":
        raise AttributeError(name)
    from ampbench.worker.frameworks.torch.adapter import TorchAdapter

    class EngineAdapter(TorchAdapter):
        def __init__(self, setting):
            super().__init__(replace(setting, format=setting.format.replace("binary16", "fp16")))

    return EngineAdapter
