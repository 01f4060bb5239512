"""What NVIDIA's libraries say and record, given to the code that reads it."""

from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.autograd.profiler_util import FunctionEvent

from ampbench import plugins
from ampbench.protocols.framework import Setting
from ampbench.worker.audit.arithmetic import tensor_core_share
from ampbench.worker.failure import describe_failure
from ampbench.worker.frameworks.torch import operator_tools
from ampbench.worker.frameworks.torch.adapter import TorchAdapter

SETTING = Setting("cuda", None, "train", "fp32", "fp32", 0)
# From cuDNN 9.24.
TF32_KERNEL = (
    "sm80_xmma_dgrad_implicit_gemm_indexed_tf32f32_tf32f32_f32_nhwckrsc_nhwc_tilesize128x128x16_stage4_"
    "warpsize2x2x1_g1_tensor16x8x8"
)
DEPTHWISE_KERNEL = (
    "sm90_xmma_depthwise_convolution_wgrad_tiling_{}_f32f32_f32_nhwckrsc_nhwc_tilesize1x4x4_1x3x3_1x1x1_"
    "1x1x1_stage3_warpsize4x1x1_g64_betaTrue"
)


@pytest.mark.parametrize("operands", ["f32f32", "f16f16"])
def test_depthwise_kernels_are_not_on_tensor_cores(operands):
    assert tensor_core_share({TF32_KERNEL: 1, DEPTHWISE_KERNEL.format(operands): 3}) == 0.25


def test_the_profilers_own_work_is_no_kernel():
    assert tensor_core_share({TF32_KERNEL: 1, "Activity Buffer Request": 3}) == 1


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("name", ["Command Buffer Full", "Activity Buffer Request", "cudaDeviceSynchronize"])
def test_a_record_that_shares_an_operators_id_does_not_count_its_kernels_again(monkeypatch, name, nested):
    events = [
        FunctionEvent(7, each, 1, 0, 10, use_device="cuda") for each in ("aten::mm", name, "triton_poi")
    ]
    for event in events:
        event.append_kernel("kernel", 0, 500)
    if nested:
        events[0].append_cpu_child(events[1])
        events[1].set_cpu_parent(events[0])
    monkeypatch.setattr(
        operator_tools, "profile", lambda **_: nullcontext(SimpleNamespace(events=lambda: events))
    )
    found = operator_tools.TorchOperatorTools(torch.device("cuda"), "fp16").profile(None, lambda: None)
    assert [(each.name, each.seconds) for each in found] == [("mm", 0.0005), ("triton_poi", 0.0005)]


@pytest.mark.parametrize(
    ("message", "status", "opening"),
    [
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "oom", "Out of memory"),
        ("FIND was unable to find an engine to execute this computation", "oom", "Probably out of memory"),
        ("GET was unable to find an engine to execute this computation", "oom", "Probably out of memory"),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR", "failed", "RuntimeError"),
    ],
)
def test_cudnns_ways_of_running_out_of_memory(message, status, opening):
    failure = describe_failure(RuntimeError(message), TorchAdapter)
    assert failure.status == status
    assert failure.reason.startswith(opening) and failure.reason.endswith(message)


@pytest.mark.parametrize(
    ("framework", "name"),
    [
        ("torch", "PYTORCH_ALLOC_CONF"),
        ("torch", "PYTORCH_CUDA_ALLOC_CONF"),
        ("tensorflow", "TF_GPU_ALLOCATOR"),
        ("jax", "XLA_FLAGS"),
        ("jax", "XLA_PYTHON_CLIENT_ALLOCATOR"),
        ("mxnet", "MXNET_CUDA_ALLOW_TENSOR_CORE"),
        ("mxnet", "MXNET_FC_TRUE_FP16"),
    ],
)
def test_a_variable_that_changes_results_is_recorded_if_it_is_set(monkeypatch, framework, name):
    monkeypatch.delenv(name, raising=False)
    assert name not in plugins.frameworks[framework].variables(SETTING)
    monkeypatch.setenv(name, "chosen")
    assert plugins.frameworks[framework].variables(SETTING)[name] == "chosen"


def test_a_file_of_flags_cannot_turn_xla_on_either(monkeypatch):
    Path("flags").write_text("--tf_xla_auto_jit=fusible\n--tf_xla_min_cluster_size=1\n")
    monkeypatch.setenv("TF_XLA_FLAGS", "flags")
    assert (
        plugins.frameworks["tensorflow"].variables(SETTING)["TF_XLA_FLAGS"] == "--tf_xla_min_cluster_size=1"
    )
