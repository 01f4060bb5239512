"""fp8, mxfp8 and nvfp4: their rounding, their verdicts, their recipes, and that no emulation is timed."""

import copy
import json
import pickle
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn
from torchao.float8 import Float8LinearConfig, convert_to_float8_training
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
from transformers.pytorch_utils import Conv1D

import ampbench
from ampbench import UsageError
from ampbench.protocols.precision import SCALED_FORMATS
from ampbench.report.wording.snippets import snippet
from ampbench.studies import studies
from ampbench.worker.frameworks.torch.scaled import layers, products, quantising
from support import ROOT, request, rows_by_precision, unreported

MODELS, LOOP = ROOT / "tests/models/scaled_faults.py", ROOT / "tests/scripts/plain_loop.py"
BUILD, SMALL = f"{MODELS}:build", {"batch_size": 32, "device": "cpu"}
ALL = ",".join(SCALED_FORMATS)


def step(layer, dtype=torch.bfloat16):
    """Gives the output and both gradients, for a number of rows that no block divides."""
    generator = torch.Generator().manual_seed(0)
    inputs, gradient = (torch.randn(3, 37, size, generator=generator).bfloat16() for size in (48, 80))
    inputs = inputs.float().requires_grad_()
    with torch.autocast("cpu", dtype, enabled=bool(dtype)):
        output = layer(inputs)
    weight = next(layer.parameters())
    return output.float().detach(), *torch.autograd.grad(output, (inputs, weight), gradient.to(output.dtype))


def errors(own, exact):
    return [float((ours - theirs).norm() / theirs.norm()) for ours, theirs in zip(own, exact, strict=True)]


@pytest.mark.parametrize(
    "kind", [lambda: nn.Linear(48, 80), lambda: Conv1D(80, 48)], ids=["Linear", "Conv1D"]
)
@pytest.mark.parametrize(
    ("name", "low", "high"), [("fp8", 0.03, 0.07), ("mxfp8", 0.03, 0.045), ("nvfp4", 0.12, 0.2)]
)
def test_all_three_products_are_rounded_and_only_under_bf16_autocast(kind, name, low, high):
    torch.manual_seed(0)
    exact = step(layer := kind(), None)
    ampbench.apply(layer, {"precision": name, "keep_fp32": []})
    state = torch.get_rng_state()
    for same in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert all(low < error < high for error in errors(step(same), exact))
    assert torch.equal(state, torch.get_rng_state())
    assert errors(step(layer, None), exact) == [0, 0, 0]


def test_fp8_is_torchaos_float8_linear_with_or_without_kernels():
    torch.manual_seed(0)
    layer = nn.Linear(48, 80, bias=False)
    config = Float8LinearConfig(emulate=True, pad_inner_dim=True)
    theirs = step(convert_to_float8_training(copy.deepcopy(layer), config=config), None)
    for is_native in (False, True):  # PyTorch has a CPU kernel for this one format
        layers.convert(layer, "fp8", is_native)
        assert max(errors(step(layer), theirs)) < 0.004  # which is bf16's rounding of the results
        assert max(errors(step(torch.compile(layer, backend="aot_eager", fullgraph=True)), theirs)) < 0.004


def test_nvfp4_is_torchaos_and_its_random_rounding_has_no_bias():
    torch.manual_seed(0)
    matrix = torch.randn(64, 64) * torch.rand(64, 1) ** 4
    ours = quantising.to_nvfp4(matrix)
    theirs = NVFP4Tensor.to_nvfp4(matrix, per_tensor_scale=ours.scale, is_swizzled_scales=True)
    torch.testing.assert_close(ours.widened(), theirs.dequantize())
    packed, (scales, _), _, _ = products._for_kernels(ours)
    assert torch.equal(packed.view(torch.uint8), theirs.qdata)
    assert torch.equal(scales.view(torch.uint8), theirs.scale.view(torch.uint8).flatten())

    mean = sum(quantising.to_nvfp4(matrix, at_random=True).widened() for _ in range(200)) / 200
    assert errors([mean], [matrix])[0] < errors([ours.widened()], [matrix])[0] / 4
    squares = [quantising.to_nvfp4(one, in_squares=True).widened() for one in (matrix, matrix.T)]
    assert torch.equal(squares[0], squares[1].T)
    assert not quantising.to_nvfp4(torch.zeros(16, 16)).widened().any()


@pytest.mark.parametrize("name", SCALED_FORMATS)
def test_pytorch_accepts_the_sizes_and_scales_that_a_gpu_is_given(name):
    layer, inputs = nn.Linear(48, 80, device="meta"), torch.empty(37, 48, device="meta").bfloat16()
    for role in (products.INFERENCE, products.TRAINING, products.INPUT_GRADIENT, products.WEIGHT_GRADIENT):
        assert products._multiply(inputs, layer.weight, name, role, is_native=True).shape == (37, 80)


@pytest.mark.parametrize("name", SCALED_FORMATS)
def test_a_nan_is_not_rounded_away(name):
    layer, inputs = nn.Linear(16, 16), torch.ones(2, 16)
    inputs[0, 0] = torch.nan
    with torch.autocast("cpu"):
        assert ampbench.apply(layer, {"precision": name, "keep_fp32": []})(inputs)[0].isnan().all()


def test_a_healthy_model_passes_and_its_converted_layers_are_named():
    run = unreported("check", "gpt2", precision=ALL, device="cpu")
    rows = rows_by_precision(run)
    assert [(rows[name]["numerics"], rows[name]["engaged"]) for name in SCALED_FORMATS] == [("ok", True)] * 3
    assert rows["nvfp4"]["output_error"] > 3 * rows["fp8"]["output_error"] > 0.1
    (answer,) = run.view.answers
    assert "Converted 8 linear layers: blocks.*.attention.qkv" in answer.evidence[0]
    assert answer.lead.next_step.code.endswith("--device cuda")
    assert "This device lacks fp8, mxfp8 and nvfp4" in run.view.notices()[0]


def test_outliers_that_only_fp4_cannot_bear_are_found():
    shape = {"fault": "spike", "size": 30}
    rows = rows_by_precision(unreported("check", BUILD, precision=ALL, shape=shape, mode="infer", **SMALL))
    assert [rows[name]["numerics"] for name in SCALED_FORMATS] == ["ok", "ok", "drift"]
    assert "in fp32, and that worked, with 75%" in rows["nvfp4"]["findings"][0]["remedy"]


def test_a_fault_of_the_bf16_round_the_layers_is_found_and_named_so():
    target = f"{ROOT}/tests/models/faults.py:narrow_weights"
    row = rows_by_precision(unreported("check", target, precision="nvfp4", device="cpu"))["nvfp4"]
    assert row["numerics"] == "broken" and "weights are held in bf16" in row["findings"][0]["message"]


def test_a_recipe_from_tune_works_as_a_file_and_as_pasted():
    options = {"shape": {"fault": "offset"}, **SMALL}
    run = ampbench.tune(BUILD, precision="fp8", quiet=True, **options)
    found = run.view.as_json(run.folder)
    assert found["kept_fp32"] == ["fragile.linear"] and found["low_precision_share"] == pytest.approx(0.8)
    checked = unreported("check", BUILD, precision="fp8", recipe=found["recipe"], **options)
    rows = rows_by_precision(checked)
    assert (rows["fp8"]["numerics"], rows["recipe"]["numerics"]) == ("drift", "ok")

    task = runpy.run_path(str(MODELS))["build"](32, "offset")
    inputs, model = task.data[0][0], task.model
    names = {"model": model, "inputs": inputs, "targets": (exact := model(inputs).detach())}
    names |= {"loss_fn": task.loss, "optimizer": torch.optim.SGD(model.parameters())}
    exec(run.view.answers[0].lead.next_step.code, names)
    assert 0.03 < (names["loss"] / exact.square().mean()).sqrt() < 0.1 and model.first.weight.grad.any()


def test_a_script_is_checked_and_its_own_fp8_is_not_timed():
    rows = rows_by_precision(run := unreported("check", LOOP, precision="fp8", device="cpu"))
    assert rows["fp8"]["numerics"] == "ok" and rows["fp8"]["low_precision_share"] == pytest.approx(
        0.84, abs=0.01
    )

    applying = snippet(run.analysis.plan.cells[1], "cpu").partition("with torch")[0]
    Path("edited.py").write_text(LOOP.read_text().replace("optimizer = ", f"{applying}optimizer = "))
    how = {
        "precision": "bf16",
        "script_args": ["--amp", "bfloat16"],
        "rounds": 1,
        "seconds": 0.1,
        "device": "cpu",
    }
    rows = rows_by_precision(unreported("run", "edited.py", **how))
    assert rows["own"]["throughput"] is None and rows["own"]["output_error"] > 0.02
    assert rows["bf16"]["throughput"] and rows["bf16"]["output_error"] < 0.01


def test_a_scripts_recipe_is_in_the_lines_that_tune_gives():
    lines = f"import runpy, torch\ntask = runpy.run_path({str(MODELS)!r})['build'](32, 'offset')\n"
    Path("serve.py").write_text(
        f"{lines}with torch.no_grad():\n    for x, _ in task.data * 9: task.model(x)\n"
    )
    run = ampbench.tune(
        "serve.py", precision="fp8", tolerance=0.2, objective="coverage", device="cpu", quiet=True
    )
    task = runpy.run_path(str(MODELS))["build"](32, "offset")
    exact = task.model(inputs := task.data[0][0]).detach()
    exec(run.view.answers[0].lead.next_step.code, names := {"model": task.model, "inputs": inputs})
    assert 0.03 < errors([names["outputs"]], [exact])[0] < 0.1


def test_a_model_with_no_layer_that_fits_is_not_passed():
    Path("odd.py").write_text(LOOP.read_text().replace("64", "60"))
    for study, target, more in (("check", "cnn", {}), ("converge", "odd.py", {"steps": 20, "seeds": 1})):
        row = rows_by_precision(unreported(study, target, precision="fp8", device="cpu", **more))["fp8"]
        assert row["status"] == "unsupported" and "the model has none" in row["reason"]
    with pytest.warns(UserWarning, match="the model has none"):
        ampbench.apply(nn.Linear(3, 3), {"precision": "fp8", "keep_fp32": []})


@pytest.mark.parametrize(
    ("study", "options"),
    [("run", {}), ("run", {"tuned": True}), ("sweep", {}), ("explain", {}), ("tune", {"objective": "speed"})],
)
def test_no_study_times_an_emulation(study, options):
    plan = studies()[study].plan(request("gpt2", study=study, precision="mxfp8", device="cpu", **options))
    scaled = [cell for cell in plan.cells if cell.format == "mxfp8"]
    assert scaled and all("never timed" in cell.unsupported for cell in scaled)


def test_converge_gives_an_emulations_epochs_and_none_of_its_times():
    options = {"seeds": 1, "epochs": 1, "target": 0.01, "batch_size": 256, "device": "cpu"}
    run = unreported(
        "converge", "vit-b16", precision="fp8", shape="layers=1,width=64,image_size=16", **options
    )
    rows = rows_by_precision(run)
    assert rows["fp32"]["seconds_to_target"] and rows["fp8"]["seconds_to_target"] is None
    assert rows["fp8"]["epochs_to_target"] == 1 and "worse" not in run.view.answers[0].lead.advice
    assert [epoch.seconds for epoch in run.analysis.seeds(run.analysis.plan.cells[1].cell_id)[1]] == [None]


def test_launch_says_how_to_use_such_a_recipe():
    Path("recipe.json").write_text(json.dumps({"precision": "nvfp4", "keep_fp32": []}))
    with pytest.raises(UsageError, match=r"call ampbench\.apply"):
        studies()["launch"].plan(request(str(LOOP), study="launch", recipe="recipe.json"))
