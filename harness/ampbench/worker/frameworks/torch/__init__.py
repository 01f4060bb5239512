"""PyTorch."""

from ampbench.protocols.framework import Framework, Setting, Variables
from ampbench.protocols.precision import STANDARD_PRECISIONS


def _variables(setting: Setting) -> Variables:
    return {
        # NVIDIA's libraries obey this whatever a model's own code switches on.
        "NVIDIA_TF32_OVERRIDE": None if setting.format == "tf32" else "0",
        "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": None,
    }


TORCH = Framework(
    title="PyTorch",
    module="torch",
    adapter="ampbench.worker.frameworks.torch.adapter:TorchAdapter",
    precisions=STANDARD_PRECISIONS,
    variables=_variables,
)
