"""On a GPU: precisions, meters and checks."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from gpu.machine import ONCE, SMALL, has, needs
from support import ROOT, by_precision, cli

pytestmark = pytest.mark.gpu


PROBE = """
import torch
from ampbench import Task

torch.set_float32_matmul_precision("high")

def error(function, *shapes):
    operands = [torch.randn(shape, device="cuda") for shape in shapes]
    exact = function(*(operand.double() for operand in operands))
    return float((function(*operands) - exact).norm() / exact.norm())

class Net(torch.nn.Linear):
    first = True

    def forward(self, x):
        if self.first:
            self.first = False
            print("errors", error(torch.matmul, (1024, 1024), (1024, 1024)),
                  error(torch.conv2d, (32, 128, 32, 32), (128, 128, 3, 3)))
            torch.empty(2**30, dtype=torch.uint8, device="cuda")
        return super().forward(x)

def build(batch_size):
    return Task(Net(8, 8), [(torch.randn(batch_size, 8), None)])
"""


def test_tf32_is_off_in_fp32_and_warm_up_is_not_in_the_memory_peak():
    Path("probe.py").write_text(PROBE)
    rows = by_precision(cli("run", "probe.py:build", *ONCE, "-p", "tf32", "--mode", "infer", "--out", "run"))

    def errors(precision):
        log = Path("run", rows[precision]["log"]).read_text()
        return [float(word) for word in log.partition("errors")[2].split()[:2]]

    assert max(errors("fp32")) < 2e-5
    assert rows["tf32"]["status"] == "unsupported" or min(errors("tf32")) > 1e-4
    assert 0 < rows["fp32"]["allocator_peak_bytes"] < 2**29


def test_amp_trains_in_less_memory_with_the_sensors_read():
    rows = by_precision(cli("run", "cnn", *SMALL, *ONCE, "-p", "fp16"))
    assert rows["fp16"]["peak_memory_bytes"] < rows["fp32"]["peak_memory_bytes"]
    for row in rows.values():
        assert (row["status"], row["finite"], row["memory_meter"]) == ("ok", True, "allocator peak")
        assert row["allocator_peak_bytes"] <= row["allocator_pool_bytes"]
        assert "gpu_util" in row["missing"] or 10 < row["gpu_util"] <= 100


def test_running_out_of_device_memory_is_a_status():
    Path("big.py").write_text("import torch\ndef build(batch_size):\n    torch.empty(2**40, device='cuda')\n")
    assert by_precision(cli("run", "big.py:build", *ONCE, "-p", "fp32", status=1))["fp32"]["status"] == "oom"


def test_the_audit_sees_tf32_only_where_it_is():
    rows = by_precision(cli("check", "cnn", *SMALL, "--device", "cuda", "--json"))
    assert all(row["engaged"] and row["numerics"] == "ok" for row in rows.values())
    assert rows["fp32"]["tf32_active"] is False
    if "tf32" in rows:
        assert rows["tf32"]["tf32_active"]


def test_only_low_precision_runs_on_tensor_cores():
    needs("profiler", "tf32")
    rows = by_precision(cli("check", "cnn", *SMALL, "--device", "cuda", "-p", "fp16", "--json"))
    assert rows["fp32"]["tensor_core_share"] < 0.01 < rows["fp16"]["tensor_core_share"]


def test_doctor_runs_operators_on_the_card():
    found = json.loads(cli("doctor", "-f", "torch", "--json").stdout)
    assert any(each["id"] == "kernels" and "cuda:0" in each["message"] for each in found)


def test_tune_mends_an_overflow_on_the_card():
    target = f"{ROOT}/tests/models/planted_layers.py:build"
    found = json.loads(
        cli("tune", target, "--device", "cuda", "--objective", "coverage", "--mode", "infer", "--json").stdout
    )
    assert found["kept_fp32"] == ["blocks.1.0"]


def test_as_cuda_on_the_cpu_gives_the_types_that_the_card_gives():
    script = ROOT / "tests/frameworks/autocast_types.py"
    on_card, imitated = (
        subprocess.check_output([sys.executable, script, how]) for how in ("cuda", "as-cuda")
    )
    on_card, imitated = json.loads(on_card), json.loads(imitated)
    if not has("cudnn"):  # whose own rule this is
        del on_card["lstm in torch.bfloat16"], imitated["lstm in torch.bfloat16"]
    assert imitated == on_card


def test_cudnns_recurrent_layers_run_in_fp16_under_bf16_as_the_cpu_foretells():
    needs("cudnn", "tf32")
    check = ["check", f"{ROOT}/tests/models/uncounted.py:recurrent", "-p", "bf16", "--json"]
    for device in (["--device", "cuda"], ["--device", "cpu", "--as", "cuda"]):
        row = by_precision(cli(*check, *device))["bf16"]
        assert row["engaged"] and [each["id"] for each in row["findings"]] == ["fp16-under-bf16"]


def test_a_mixture_of_experts_is_counted():
    needs("transformers", "tf32")
    check = ["check", f"{ROOT}/tests/models/uncounted.py:experts", "-b", 2, "-p", "bf16", "--device", "cuda"]
    row = by_precision(cli(*check, "--json"))["bf16"]
    assert 0.05 < row["low_precision_share"] < 0.15 and not row["uncounted_operators"]
