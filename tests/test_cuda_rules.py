"""`--as cuda`, the second audit that a fault on a CPU gets, and audits' widened products."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import ampbench
from ampbench.worker.frameworks.torch import cuda_rules
from ampbench.worker.frameworks.torch.widening import WidenedProducts
from support import ROOT, by_precision, cli

MODELS = ROOT / "tests/models/autocast_rules.py"
FP16 = ["-p", "fp16", "-b", 4, "--device", "cpu", "--json"]


def checked(*names, arguments=(), status=0):
    done = cli("check", *(f"{MODELS}:{name}" for name in names), *FP16, *arguments, status=status)
    rows = [row for row in json.loads(done.stdout) if row["precision"] == "fp16"]
    return dict(zip(names, rows, strict=True)), done.stderr


def test_under_cudas_rules_the_verdicts_are_cudas():
    names = "probabilities", "inverse", "long_sum", "guarded", "large_product"
    rows, said = checked(*names, arguments=["--as", "GPU"], status=1)
    assert "unsafe to autocast" in rows["probabilities"]["reason"]
    assert "CUDA has no float16 kernel for linalg_inv" in rows["inverse"]["reason"]
    assert [rows[name]["numerics"] for name in names[2:]] == ["ok", "ok", "broken"]
    assert {(row["autocast_rules"], row["fault_under_cuda"]) for row in rows.values()} == {("cuda", None)}
    assert "under CUDA's autocast rules" in said


def test_a_fault_on_a_cpu_is_checked_again_under_cudas_rules():
    rows, said = checked("probabilities", "long_sum", "large_product", status=1)
    assert [(row["autocast_rules"], row["numerics"], row["fault_under_cuda"]) for row in rows.values()] == [
        ("cpu", "ok", None),
        ("cpu", "broken", False),
        ("cpu", "broken", True),
    ]
    assert "gone under CUDA's" in said and "expect it on a GPU" in said


def test_tune_keeps_nothing_that_cuda_would_not_need():
    found = json.loads(cli("tune", f"{MODELS}:long_sum", "--as", "cuda", *FP16, "--out", "run").stdout)
    assert (found["outcome"], found["objective"], found["autocast_rules"]) == (
        "plain-amp",
        "coverage",
        "cuda",
    )
    assert "--as cuda" in ampbench.load("run").stored.manifest.command


def test_tune_shows_how_to_keep_a_loss_that_cuda_refuses_out_of_autocast():
    said = cli("tune", f"{MODELS}:probabilities", "--as", "cuda", *FP16[:-1]).stdout
    assert "an exception, fails" in said
    assert "loss = loss_fn(outputs.float(), targets)" in said and "ampbench.apply(model" not in said


@pytest.mark.parametrize(
    ("call", "flags", "expected"),
    [
        (ampbench.explain, {}, "no option 'as_'"),
        (ampbench.tune, {"objective": "speed"}, "takes --objective coverage"),
        (ampbench.check, {"compile": "on"}, "cannot take --compile"),
        (ampbench.check, {"as_": "tpu"}, "Choose from: cpu, cuda"),
    ],
)
def test_what_a_cpu_cannot_say_of_a_gpu_is_refused(call, flags, expected):
    with pytest.raises(ampbench.UsageError, match=expected):
        call("cnn", device="cpu", **{"as_": "cuda"} | flags)


def test_without_a_gpu_the_verdict_is_a_gpus_unless_the_cpu_is_asked_for():
    no_gpu = {"CUDA_VISIBLE_DEVICES": ""}
    check = ["check", f"{MODELS}:probabilities", "-b", 4, "-p", "bf16"]
    said = " ".join(cli(*check, "--out", "run", env=no_gpu, status=1).stdout.split())
    assert "under CUDA's autocast rules" in said and "For the CPU's own rules, pass --device cpu." in said
    assert "--device" not in ampbench.load("run").stored.manifest.command
    row = by_precision(cli(*check, "--device", "cpu", "--json", env=no_gpu))["bf16"]
    assert (row["autocast_rules"], row["numerics"]) == ("cpu", "ok")
    plans = [cli(*check, flag, "cpu", "--dry-run", "--json", env=no_gpu) for flag in ("--device", "--as")]
    assert plans[0].stdout == plans[1].stdout


@pytest.mark.parametrize(
    ("arguments", "rules"),
    [
        (["tune", "cnn"], {"cuda"}),
        (["tune", "cnn", "--objective", "speed"], {""}),
        (["run", "cnn"], {""}),
        (["check", "cnn", "--compile", "on"], {""}),
        (["check", "cnn", "-f", "torch,jax"], {"cuda", ""}),
    ],
)
def test_cudas_rules_are_the_default_only_where_they_can_be_followed(arguments, rules):
    cells = json.loads(cli(*arguments, "--dry-run", "--json", env={"CUDA_VISIBLE_DEVICES": ""}).stdout)
    assert {cell["autocast_rules"] for cell in cells} == rules
    assert not [cell for cell in cells if cell["unsupported"]]


def test_a_recurrent_layer_engages_under_bf16_and_its_fp16_is_named():
    # oneDNN has no bf16 LSTM for a CPU that stops at AVX2, and PyTorch calls it all the same.
    source = (ROOT / "tests/models/uncounted.py").read_text()
    Path("model.py").write_text(f"{source}\ntorch.backends.mkldnn.enabled = False\n")
    check = ["check", "model.py:recurrent", "-p", "bf16", "--device", "cpu"]
    said = " ".join(cli(*check, "--as", "cuda", "--out", "run").stdout.split())
    row = ampbench.load("run").summary.iloc[1]
    assert (row["engaged"], row["low_precision_share"]) == (True, 1)
    assert [(each["id"], each["where"]["layer"]) for each in row["findings"]] == [("fp16-under-bf16", "lstm")]
    assert "the layer lstm runs in fp16" in said and "with no loss scaling" in said
    assert by_precision(cli(*check, "--json"))["bf16"]["findings"] == []


def test_a_compiled_model_is_audited_compiled():
    done = cli("check", f"{MODELS}:miscompiled", *FP16, "--compile", "on", status=1)
    row = by_precision(done)["fp16"]
    assert (row["numerics"], row["output_error"]) == ("broken", pytest.approx(1, abs=0.01))
    assert "without compilation" not in done.stderr


def test_the_operators_listed_as_refused_are_so_in_pytorchs_own_tests():
    # In a process of its own, since this import freezes PyTorch's global flags.
    code = (
        "import json, torch\n"
        "from torch.testing._internal.common_methods_invocations import op_db\n"
        "print(json.dumps({each.name: torch.float16 in each.supported_dtypes('cuda') for each in op_db}))"
    )
    declared = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    on_cuda = {name.removeprefix("nn.functional.").replace(".", "_"): runs for name, runs in declared.items()}
    assert cuda_rules.REFUSED - on_cuda.keys() == {"inverse", "orgqr"}  # other names for two of them
    assert not [name for name in cuda_rules.REFUSED if on_cuda.get(name)]
    assert all(on_cuda[name] for name in cuda_rules.ONLY_ON_CUDA)


@pytest.mark.parametrize(
    ("name", "length", "arguments", "refused"),
    [("rfft", 8, (), False), ("rfft", 6, (), True), ("rfft", 6, (8,), False), ("irfft", 5, (), False)],
)
def test_16_bit_transforms_need_a_power_of_two(name, length, arguments, refused):
    call = getattr(torch.ops.aten, f"fft_{name}").default, (torch.ones(length).half(), *arguments), {}
    if refused:
        with pytest.raises(RuntimeError, match="powers of two"):
            cuda_rules.run_or_refuse(*call)
    else:
        assert torch.isfinite(cuda_rules.run_or_refuse(*call)).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_widened_products_round_as_16_bit_ones_do(dtype):
    torch.manual_seed(0)
    images, kernels = torch.randn(2, 8, 6, 6).to(dtype), torch.randn(4, 8, 3, 3).to(dtype)
    with WidenedProducts():
        result = torch.conv2d(images, kernels)
        overflowed = torch.full((1, 4), 200.0).half() @ torch.full((4, 1), 200.0).half()
        with pytest.raises(RuntimeError, match="dtype"):
            images[0, 0] @ images[0, 0].float()
    assert torch.equal(result, torch.conv2d(images.float(), kernels.float()).to(dtype))
    assert overflowed.isinf().all()
