"""On a real card."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import ampbench
from ampbench.plan.interpreters import is_installed
from support import ROOT, by_precision, cli

pytestmark = pytest.mark.gpu
ONCE = ["--device", "cuda", "--rounds", 1, "--json"]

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
    rows = by_precision(cli("run", "cnn", *ONCE, "-p", "fp16"))
    assert rows["fp16"]["peak_memory_bytes"] < rows["fp32"]["peak_memory_bytes"]
    for row in rows.values():
        assert (row["status"], row["finite"], row["memory_meter"]) == ("ok", True, "allocator peak")
        assert row["allocator_peak_bytes"] <= row["allocator_pool_bytes"]
        assert "gpu_util" in row["missing"] or 10 < row["gpu_util"] <= 100


def test_running_out_of_device_memory_is_a_status():
    Path("big.py").write_text("import torch\ndef build(batch_size):\n    torch.empty(2**40, device='cuda')\n")
    assert by_precision(cli("run", "big.py:build", *ONCE, "-p", "fp32", status=1))["fp32"]["status"] == "oom"


def test_the_audit_sees_tf32_and_tensor_cores_only_where_they_are():
    rows = by_precision(cli("check", "cnn", "--device", "cuda", "--json"))
    assert all(row["engaged"] and row["numerics"] == "ok" for row in rows.values())
    assert rows["fp32"]["tf32_active"] is False
    if "tf32" in rows:  # and so the card has tensor cores
        assert rows["tf32"]["tf32_active"]
        assert rows["fp32"]["tensor_core_share"] < 0.01 < rows["fp16"]["tensor_core_share"]


@pytest.mark.parametrize("framework", ["tensorflow", "mxnet", "jax"])
def test_another_framework_runs_amp_on_the_card(framework):
    if not is_installed(framework):
        pytest.skip(f"{framework} is not in this interpreter, and this check fetches nothing")
    rows = by_precision(cli("run", "cnn", "-f", framework, *ONCE, "-p", "fp16"))
    for row in rows.values():
        assert (row["status"], row["engaged"], row["numerics"]) == ("ok", True, "ok")
        assert row["peak_memory_bytes"] > 0


def test_doctor_runs_operators_on_the_card():
    found = json.loads(cli("doctor", "-f", "torch", "--json").stdout)
    assert any(each["id"] == "kernels" and "cuda:0" in each["message"] for each in found)


@pytest.mark.parametrize("framework", ["torch", "tensorflow", "mxnet", "jax"])
def test_every_experiment_runs_on_the_card(framework):
    if not is_installed(framework):
        pytest.skip(f"{framework} is not in this interpreter, and this check fetches nothing")
    for row in by_precision(cli("explain", "cnn", "-f", framework, *ONCE, "-p", "fp16")).values():
        assert row["experiment_failures"] == {}
        assert row["step_split"]["convolutions"] > 0
        assert row["achieved_flops"] < row["peak_flops"]


def test_a_tiny_batch_is_host_bound_on_the_card():
    rows = by_precision(cli("explain", "resnet18", "-b", 1, "--shape", "image_size=64", *ONCE, "-p", "fp16"))
    assert rows["fp16"]["causes"][0]["id"] == "host-bound"


def test_cuda_graphs_and_the_fused_paths_train():
    paths = ["--compile", "graphs", "--layout", "nhwc", "--fused-optimizer", "on", "--pinned", "on"]
    assert all(row["finite"] for row in by_precision(cli("run", "cnn", *ONCE, "-p", "fp16", *paths)).values())


def test_fp8_engages_or_says_why_not():
    row = by_precision(
        cli("check", "bert-base", "--shape", "layers=2", "--device", "cuda", "-p", "fp8", "--json")
    )["fp8"]
    if row["status"] == "unsupported":
        pytest.skip(row["reason"])
    assert row["low_precision_share"] > 0.9


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_lu_solve_converges_in_every_precision(framework):
    if not is_installed(framework):
        pytest.skip(f"{framework} is not in this interpreter, and this check fetches nothing")
    rows = by_precision(cli("run", "lu-solve", "-f", framework, "--shape", "size=2048,condition=10", *ONCE))
    assert all(row["numerics"] == "ok" for row in rows.values())


def test_tune_mends_an_overflow_on_the_card():
    target = f"{Path(__file__).parents[1]}/models/planted_layers.py:build"
    found = json.loads(
        cli("tune", target, "--device", "cuda", "--objective", "coverage", "--mode", "infer", "--json").stdout
    )
    assert found["kept_fp32"] == ["blocks.1.0"]


def test_as_cuda_on_the_cpu_gives_the_types_that_the_card_gives():
    script = ROOT / "tests/frameworks/autocast_types.py"
    on_card, imitated = (
        subprocess.check_output([sys.executable, script, how]) for how in ("cuda", "as-cuda")
    )
    assert json.loads(imitated) == json.loads(on_card)


def cards():
    return [
        each["id"] for each in json.loads(cli("list", "--json").stdout)["devices"] if "cuda" in each["id"]
    ]


def test_a_card_and_the_cpu_run_at_once_and_copies_are_timed():
    arguments = ["cnn", "--device", "cuda:0,cpu", "--concurrent", "-p", "fp32", "--no-audit", "--rounds", 1]
    assert len(json.loads(cli("run", *arguments, "--json", "--out", "run").stdout)[-1]["members"]) == 2
    rates = {
        (each.source, each.target): max(each.bytes_per_second)
        for each in ampbench.load("run").stored.manifest.links
    }
    assert rates[None, "cuda:0"] > 0 and rates["cuda:0", "cuda:0"] < 1e13


def test_two_cards_average_their_gradients_through_nccl():
    if len(cards()) < 2:
        pytest.skip("this needs two cards")
    for row in json.loads(
        cli("run", "cnn", "--ranks", 2, "-p", "fp16", "--comm-precision", "fp16", *ONCE).stdout
    ):
        assert (row["device"], row["numerics"]) == ("cuda:0,cuda:1", "ok")
        assert row["comm_error"] < (1e-3 if row["variant"] else 1e-6)


def test_a_script_is_timed_and_its_own_loop_is_checked():
    script = ROOT / "tests/scripts/plain_loop.py"
    rows = by_precision(cli("run", script, *ONCE, "--", "--device", "cuda", "--amp", "float16"))
    for row in (rows["fp32"], rows["fp16"], rows["own"]):
        assert (row["engaged"], row["numerics"], row["findings"]) == (True, "ok", [])


@pytest.mark.parametrize("engine", ["onnxruntime", "tensorrt"])
def test_an_engine_runs_on_the_card(engine):
    if not is_installed(engine):
        pytest.skip(f"{engine} is not installed.")
    target = [f"{ROOT}/tests/models/served.py:classifier", "--shape", "convolutional=true", "-f", engine]
    _, fp32, fp16 = json.loads(cli("run", *target, "-p", "fp32,fp16", *ONCE).stdout)
    for row in (fp32, fp16):
        assert (row["engaged"], row["numerics"], row["fallback_share"]) == (True, "ok", 0)


def test_pruned_layers_are_timed_with_sparse_kernels():
    if "bf16" not in {cell["precision"] for cell in ampbench.dry_run("cnn", device="cuda")}:
        pytest.skip("2:4 kernels need compute capability 8.0.")
    target = [f"{ROOT}/tests/models/served.py:classifier", "-p", "fp16-pure", "--sparsity", "2:4"]
    *_, dense, sparse = json.loads(cli("run", *target, *ONCE).stdout)
    assert sparse["throughput"] and sparse["weight_bytes"] < 0.7 * dense["weight_bytes"]
    assert sparse["output_error"] == pytest.approx(sparse["pruning_error"], rel=0.1)


def test_text_is_generated_on_the_card():
    pytest.importorskip("transformers")
    target = [f"{ROOT}/tests/models/served.py:language_model", "--mode", "generate", "-p", "fp16-pure"]
    row = by_precision(cli("run", *target, *ONCE))["fp16-pure"]
    assert row["first_token_ms"] and row["agreement"] > 0.9
