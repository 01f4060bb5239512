"""The host's processor."""

import os
import platform
import sys
from pathlib import Path

import psutil

from ampbench.protocols.device import Device, Discovery

FORMATS = dict.fromkeys(("fp64", "fp32", "fp16", "bf16")) | {
    "tf32": "TF32 needs an NVIDIA GPU of compute capability 8.0 or later."
}
# Instruction sets that do arithmetic in the format, as Linux names them on x86 and Arm.
NATIVE_FLAGS = {
    "bf16": {"avx512_bf16", "amx_bf16", "bf16"},
    "fp16": {"avx512_fp16", "amx_fp16", "asimdhp"},
}
WITHOUT_16_BITS = ("SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX512_CORE", "AVX512_CORE_VNNI")

MEMORY_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


class CpuVendor:
    def discover(self) -> Discovery:
        info = _cpu_info()
        flags = set((info.get("flags") or info.get("Features") or "").split())
        usable = flags - _switched_off()
        native = [name for name, needed in NATIVE_FLAGS.items() if needed & usable]
        emulated = [name for name in NATIVE_FLAGS if flags and name not in native]
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        device = Device(
            id="cpu",
            kind="cpu",
            name=info.get("model name") or f"{platform.machine()} processor",
            accelerator=False,
            memory_bytes=min(psutil.virtual_memory().total, _container_memory()),
            formats=FORMATS,
            facts={"cores": str(cores)},
            variables={"CUDA_VISIBLE_DEVICES": ""},
            caveats=dict.fromkeys(emulated, "this CPU has no instructions for the format and emulates it"),
            native_formats=native,
        )
        return Discovery((device,))

    def sensors(self, device: Device) -> None:
        return None


def _switched_off() -> set[str]:
    """The frameworks' 16-bit kernels are oneDNN's, which this variable can hold to older instructions."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    if limit in WITHOUT_16_BITS:
        return NATIVE_FLAGS["bf16"] | NATIVE_FLAGS["fp16"]
    return NATIVE_FLAGS["fp16"] if limit == "AVX512_CORE_BF16" else set()


def _container_memory() -> int:
    limits = (path.read_text().strip() for path in MEMORY_LIMITS if path.exists())
    return min((int(limit) for limit in limits if limit.isdigit()), default=sys.maxsize)


def _cpu_info() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    first_core = path.read_text().split("\n\n")[0] if path.exists() else ""
    fields = (line.partition(":") for line in first_core.splitlines())
    return {key.strip(): value.strip() for key, _, value in fields}
