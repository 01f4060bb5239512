"""JAX with Flax and Optax."""

from collections.abc import Mapping
from pathlib import Path

from ampbench.protocols.device import CudaBuild, Device
from ampbench.protocols.framework import Framework, Setting, Variables, Wheels
from ampbench.protocols.precision import STANDARD_PRECISIONS
from ampbench.worker.frameworks import cuda_major, inherited, tf32_override
from ampbench.worker.frameworks.nvidia_wheels import CUDA_12, CUDA_13

COMPANIONS = ("flax==0.12.8", "optax==0.2.9", "numpy==2.4.6", "pillow==13.0.0")
RECORDED = ("XLA_FLAGS", "XLA_PYTHON_CLIENT_ALLOCATOR", "JAX_DISABLE_JIT", "JAX_ENABLE_X64")


def _variables(setting: Setting) -> Variables:
    return {
        **inherited(*RECORDED),
        **tf32_override(setting),
        # The first platform is the default, and JAX raises if it is missing. Callbacks need the CPU.
        "JAX_PLATFORMS": ",".join(dict.fromkeys((setting.device_kind, "cpu"))),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        # The cap of 75% stays even without preallocation. JAX refuses both its names at once.
        "XLA_CLIENT_MEM_FRACTION": "0.95",
        "XLA_PYTHON_CLIENT_MEM_FRACTION": None,
    }


def _wheels(device: Device) -> list[Wheels]:
    if cuda := cuda_major(device, "JAX", oldest=12, lowest_capability=5.2):
        libraries = CUDA_13 if cuda == 13 else CUDA_12
        return [Wheels(f"cuda{cuda}", (f"jax[cuda{cuda}]==0.10.2", *COMPANIONS, *libraries), "3 GB")]
    return [Wheels("cpu", ("jax==0.10.2", *COMPANIONS), "200 MB")]


def _cuda_build(folder: Path, packages: Mapping[str, str]) -> CudaBuild:
    majors = [major for major in ("13", "12") if f"jax-cuda{major}-plugin" in packages]
    return CudaBuild(majors[0] if majors else None, compiles_from=(5, 2))


JAX = Framework(
    title="JAX",
    modules=("jax", "flax", "optax"),
    adapter="ampbench.worker.frameworks.jax.adapter:JaxAdapter",
    precisions=STANDARD_PRECISIONS,
    variables=_variables,
    wheels=_wheels,
    speed_options={
        "layout": ("nhwc",),
        "compile": ("on",),
        "fused_optimizer": ("on",),
        "fused_attention": ("off",),
    },
    forkable=True,
    cuda_build=_cuda_build,
    channels_last=True,
)
