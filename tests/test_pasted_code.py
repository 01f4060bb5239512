"""Every snippet runs when it is pasted into the user's code, and does what its sentence says."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import ampbench
from ampbench.analysis.result import Tried
from ampbench.errors import UsageError
from ampbench.plan.planner import make_plan
from ampbench.protocols.kept_lines import KeptLines, kept_line
from ampbench.report.wording.causes import tried
from ampbench.report.wording.next_steps import adopting
from ampbench.report.wording.snippets import snippet
from pasting import offered, paste, results
from support import ROOT, interpreter, request, unreported

MODELS = ROOT / "tests/models"
INFERRING = {"precision": "bf16", "mode": "infer"}
DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def advice(target, precision, **options):
    """Only a faster machine would give this step, so it is asked for."""
    run = unreported("check", target, precision=precision, device="cpu", batch_size=4, **options)
    return adopting(run.view.shown[-1], run.view.commands).code


def pasted(code, model, **names):
    """Gives the names after it has run, and the types that the model's linear layers gave."""
    seen = set()
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(lambda *_: seen.add(product_type()))
    exec(code, names := {"model": model, **names})
    return names, seen


def product_type():
    return (torch.ones(1, 1) @ torch.ones(1, 1)).dtype


@pytest.mark.parametrize(
    ("kind", "precision", "has"),
    [
        ("library-loss", "bf16", "loss = torch.nn.functional.cross_entropy(model(inputs), targets)"),
        ("own-loss", "fp16", "loss = squared_error(model(inputs), targets)"),
        ("loss-module", "bf16", "loss = loss_fn(model(inputs), targets)"),
        ("clipped", "fp16", "scaler.unscale_(optimizer)"),
        ("step", "bf16", "loss = grow(model, batch)['loss']"),
        ("two-steps", "fp16", "loss = shrink(model, batch)"),
        ("keywords", "bf16", "sum(model(features=features, mask=mask, labels=labels).values())"),
        ("arguments", "bf16", "model(features, mask)"),
    ],
)
def test_a_training_snippet_has_the_tasks_names_and_trains_it_under_amp(kind, precision, has):
    code = advice(f"{MODELS}/usages.py:build", precision, shape={"kind": kind})
    assert has in code
    own = runpy.run_path(str(MODELS / "usages.py"))
    task = own["build"](4, kind)
    inputs, targets = batch = own["pair"](4)
    names = {name: own[name] for name in ("squared_error", "shrink", "grow")}
    names |= {"inputs": inputs, "targets": targets, "batch": batch, "loss_fn": task.loss, "steps": task.step}
    names |= {"features": inputs, "mask": torch.ones(4, 8), "labels": targets, "optimizers": task.optimizer}
    before = torch.nn.utils.parameters_to_vector(task.model.parameters()).detach()
    optimizer = torch.optim.SGD(task.model.parameters(), 1)
    # The scaler's first scale may overflow, so only its line is changed.
    code = code.replace('GradScaler("cpu")', 'GradScaler("cpu", init_scale=64)')
    _, seen = pasted(code, task.model, optimizer=optimizer, **names)
    moved = (torch.nn.utils.parameters_to_vector(task.model.parameters()).detach() - before).norm()
    assert seen == {DTYPES[precision]} and 0 < moved < 100
    assert (moved == pytest.approx(0.01, rel=0.01)) == (kind == "clipped")


@pytest.mark.parametrize("precision", ["bf16", "bf16-pure", "int8"])
def test_an_inference_snippet_runs_the_model_in_its_precision(precision):
    code = advice(f"{MODELS}/usages.py:build", precision, shape={"kind": "own-loss"}, mode="infer")
    model, inputs = torch.nn.Sequential(torch.nn.Linear(8, 4)), torch.randn(4, 8)
    names, _ = pasted(code, model, inputs=inputs)
    if precision == "bf16":
        assert names["outputs"].dtype == torch.bfloat16 and not names["outputs"].requires_grad
    elif precision == "int8":
        assert model[0].weight.qdata.dtype == torch.int8
    else:
        assert names["model"](inputs.bfloat16()).dtype == torch.bfloat16


def test_a_snippet_has_the_speed_options_that_were_measured():
    code = advice("cnn", "bf16", layout="nhwc", mode="infer")
    names, _ = pasted(code, torch.nn.Conv2d(3, 4, 3), inputs=torch.randn(2, 3, 8, 8))
    assert names["outputs"].is_contiguous(memory_format=torch.channels_last)
    assert not names["outputs"].is_contiguous()


@pytest.mark.other_frameworks
def test_a_hugging_face_model_is_called_as_its_users_call_it():
    import transformers

    config = transformers.GPT2Config(
        n_layer=1, n_embd=32, n_head=2, vocab_size=64, bos_token_id=1, eos_token_id=1
    )
    (model := transformers.GPT2LMHeadModel(config)).save_pretrained("tiny")
    ids = torch.randint(2, 64, (2, 8))
    given = {"input_ids": ids, "labels": ids, "attention_mask": torch.ones_like(ids)}
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    names, seen = pasted(advice("hf:./tiny", "bf16"), model, optimizer=optimizer, **given)
    assert names["loss"].isfinite() and seen == {torch.bfloat16}
    names, _ = pasted(advice("hf:./tiny", "bf16", mode="generate", new_tokens=3), model, **given)
    assert names["outputs"].shape == (2, 11)


@pytest.mark.other_frameworks
def test_a_lightning_module_gets_its_trainers_argument():
    names, _ = pasted(
        advice(f"{ROOT}/examples/own_model/lightning_module.py:build", "bf16"), torch.nn.Identity()
    )
    assert names["trainer"].precision == "bf16-mixed"


IN_OTHER_FRAMEWORKS = {
    "tensorflow": "{}\nprint(keras.layers.Dense(4)(keras.ops.ones((2, 4))).dtype.name)",
    "jax": "import jax\nfeatures = 4\n{}\n"
    "print(layer.init_with_output(jax.random.key(0), jnp.ones(4))[0].dtype)",
    "mxnet": "{}\nx = mxnet.sym.FullyConnected(mxnet.sym.var('x'), num_hidden=4)\n"
    "print(*set(re.findall('bfloat16', x.tojson(remove_amp_cast=False))))",
}


@pytest.mark.other_frameworks
@pytest.mark.parametrize("framework", IN_OTHER_FRAMEWORKS)
def test_another_frameworks_snippet_switches_its_amp_on(framework):
    cell = make_plan(request("cnn", framework=framework, precision="bf16", device="cpu")).cells[-1]
    program = "import re\n" + IN_OTHER_FRAMEWORKS[framework].format(snippet(cell, "cpu"))
    done = subprocess.run([interpreter(framework), "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["bfloat16"], done.stderr


@pytest.mark.parametrize("change", [name for name, (_, code) in tried.CHANGES.items() if code])
def test_the_code_of_a_remedy_for_speed_runs(change, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    run = unreported("check", "cnn", precision="bf16", device="cpu", mode="infer")
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3))
    code = tried.snippet(Tried(change, None), run.view.shown[-1], "cpu")
    names, _ = pasted(code.replace("    ...", "    made = probe()"), model, probe=product_type)
    took_effect = {
        "16-bit-weights": lambda: model[0].weight.dtype == torch.bfloat16,
        "into-autocast": lambda: names["made"] == torch.bfloat16,
        "out-of-autocast": lambda: names["made"] == torch.float32,
        "cast-cache": lambda: names["made"] == torch.bfloat16,
        "fused-attention": torch.backends.cuda.flash_sdp_enabled,
        "channels-last": lambda: not model[0].weight.is_contiguous(),
        "autotuning": lambda: torch.backends.cudnn.benchmark,
    }
    assert took_effect[change]()


@pytest.mark.parametrize(
    ("file", "builder", "options", "holds", "after", "model"),
    [
        ("faults.py", "silent_overflow", {"precision": "fp16"}, "lines", "nn.Linear(32, 4))", "model"),
        (
            "faults.py",
            "narrow_weights",
            {"precision": "bf16"},
            "switches",
            "se torch.bfloat16)",
            "task.model",
        ),
        ("late_faults.py", "rounded_table", INFERRING, "buffers", "network(Waves())", "model"),
    ],
)
def test_a_remedy_is_a_recipe_that_works_with_no_edit_and_in_the_users_code(
    file, builder, options, holds, after, model
):
    source = (MODELS / file).read_text().replace("Waves()).bfloat16()", "Waves())\n    model.bfloat16()")
    Path(file).write_text(source)
    check = {"device": "cpu", "batch_size": 8, **options}
    run = unreported("check", f"{file}:{builder}", **check)
    assert run.analysis.failed and run.recipe[holds]
    mended = results(paste(run, "To check the mended model"))["recipe"]
    assert (mended.verdict.numerics, mended.engagement.engaged) == ("ok", True)

    lines = offered(run, "add this before").replace("(model,", f"({model},").splitlines()
    Path(file).write_text("# A new first line.\n" + source.replace(after, "\n    ".join([after, *lines]), 1))
    again = unreported("check", f"{file}:{builder}", **check)
    assert [result.verdict.numerics for result in again.view.shown] == ["ok", "ok"]


PROGRAM = """import torch
model = torch.nn.Linear(4, 4)
with torch.device("cpu"):
    pass
def squared(x):
    return x * x
def twin(x):
    return x * x
with torch.autocast("cpu", torch.float16):
    large = model(torch.full((1, 4), 100.0)).abs() + 300
    print(squared(large).isfinite().all().item(), twin(large).isfinite().all().item())
"""


@pytest.mark.parametrize("start", ["", "torch.set_default_device('cpu'); "])
def test_a_recipes_line_is_found_in_a_program_that_was_moved_and_its_twin_is_left(start):
    Path("first").mkdir()
    (original := Path("first/train.py").absolute()).write_text(PROGRAM)
    recipe = {"precision": "fp16", "keep_fp32": [], "lines": [kept_line(str(original), 6)._asdict()]}
    shutil.move("first", "second")
    applying = f"    import ampbench\n    ampbench.apply(model, {json.dumps(recipe)})"
    program = PROGRAM.replace("    pass", applying).replace("model =", f"{start}model =")
    Path("second/train.py").write_text(program + "torch.set_default_device(None)\n")
    done = subprocess.run([sys.executable, "./second/train.py"], capture_output=True, text=True)
    assert done.stdout == "True False\n", done.stderr


@pytest.mark.parametrize("edit", ["x * x * x", "x * x\n    return x * x"], ids=["changed", "repeated"])
def test_a_line_that_can_no_longer_be_told_is_refused(edit):
    Path("train.py").write_text(PROGRAM)
    line = kept_line("train.py", 6)
    Path("train.py").write_text(PROGRAM.replace("x * x", edit, 1))
    assert ("train.py", 6) not in KeptLines([line])
    with pytest.raises(UsageError, match=r"line 6 of train\.py .* has changed or is gone"):
        ampbench.apply(torch.nn.Identity(), {"precision": "fp16", "keep_fp32": [], "lines": [line._asdict()]})


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"buffers": ["running_mean"]}, "before you cast the model"),
        ({"buffers": ["rates"]}, "no buffer named rates"),
        ({"buffers": "running_mean"}, "must be a list of names"),
        ({"switches": ["faster"]}, "may hold master-weights and fresh-casts"),
        ({"switches": ["master-weights"], "keep_fp32": ["head"]}, "no layer named head"),
    ],
)
def test_a_recipe_that_does_not_fit_changes_nothing(more, message):
    model = torch.nn.BatchNorm1d(4).half()
    with pytest.raises(UsageError, match=message):
        ampbench.apply(model, {"precision": "fp16", "keep_fp32": []} | more)
    assert model.weight.dtype == torch.float16


def test_each_faulty_precision_has_a_recipe_of_its_own():
    run = unreported(
        "check", f"{MODELS}/late_faults.py:saturating", mode="infer", device="cpu", batch_size=32
    )
    run.report()
    files = [run.folder / name for name in ("recipe.json", "recipe-2.json")]
    assert [json.loads(file.read_text())["precision"] for file in files] == ["fp16", "bf16"]
    (last,) = [
        step.code for step in run.answers[0].later_steps if "recipe-2" in step.code and "check" in step.code
    ]
    assert "-p recipe" in last


def test_a_loss_that_needs_fp32_is_taken_outside_autocast():
    options = {"precision": "fp16", "device": "cpu", "batch_size": 4, "shape": {"kind": "loud-loss"}}
    run = unreported("check", f"{MODELS}/usages.py:build", **options)
    assert run.recipe["keep_fp32"] == ["(loss)"]
    assert results(paste(run, "To check the mended model"))["recipe"].verdict.numerics == "ok"
    own, model = runpy.run_path(str(MODELS / "usages.py")), torch.nn.Linear(8, 4)
    given = dict(zip(("inputs", "targets"), own["pair"](4), strict=True), loud_error=own["loud_error"])
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    names, seen = pasted(offered(run, "outside autocast"), model, optimizer=optimizer, **given)
    assert names["loss"].isfinite() and seen == {torch.float16}
