"""The manual's examples of a Task: each trains exactly as a hand-written loop does, and passes `check`."""

import json
import re
import runpy
import shutil
from contextlib import nullcontext
from functools import partial

import nbclient
import nbformat
import pytest
import torch

import hand_written
from ampbench import Task
from ampbench.protocols.framework import Setting
from ampbench.worker.frameworks.torch.adapter import TorchAdapter
from ampbench.worker.frameworks.torch.widening import WidenedProducts
from support import ROOT, by_precision, cli, in_framework

EXAMPLES = ROOT / "examples/own_model"
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
STEPS = 3
SMALL = ["detector", "packed_rnn", "gan", "lightning_module", "notebook"]


def built(name):
    torch.manual_seed(0)
    if name != "notebook":
        return runpy.run_path(EXAMPLES / f"{name}.py")["build"](2)
    exec(nbformat.read(EXAMPLES / "notebook.ipynb", 4).cells[0].source, defined := {})
    return Task(defined["model"], defined["data"], torch.nn.functional.cross_entropy)


def weights(task):
    model = torch.nn.ModuleList(task.model) if isinstance(task.model, tuple) else task.model
    return {name: each.detach().clone() for name, each in model.named_parameters() if each.requires_grad}


def downloading(*case):
    return pytest.param(*case, marks=pytest.mark.other_frameworks)


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        *((name, precision) for name in SMALL for precision in ("fp32", "bf16")),
        *((name, "fp16") for name in ("gan", "lightning_module")),
        *(downloading(name, precision) for name in ("fine_tune", "lora") for precision in ("fp32", "bf16")),
        downloading("fine_tune", "fp16"),
    ],
)
def test_the_steps_give_the_weights_of_a_hand_written_loop(name, precision):
    adapter, ours = TorchAdapter(Setting("cpu", None, "train", precision, precision, seed=0)), built(name)
    before, steps = weights(ours), STEPS + 2 * (precision == "fp16")
    with WidenedProducts():  # for speed alone, and on both sides
        stepper = adapter.stepper(ours)
        assert {stepper.step() for _ in range(steps)} == {16 if name == "notebook" else 2 * ours.accumulate}
        theirs = built(name)
        autocast = partial(torch.autocast, "cpu", DTYPES[precision]) if precision in DTYPES else nullcontext
        scaler = torch.amp.GradScaler("cpu", enabled=precision == "fp16")
        getattr(hand_written, name)(theirs, steps, autocast, scaler)
    torch.testing.assert_close(weights(ours), weights(theirs), rtol=0, atol=0)
    assert any(not torch.equal(before[key], value) for key, value in weights(ours).items())


@pytest.mark.other_frameworks
def test_a_loaded_keras_model_trains_as_keras_trains_it_and_engages():
    found = json.loads(
        in_framework("tensorflow", "keras_loaded.py", EXAMPLES / "loaded_keras.py").splitlines()[-1]
    )
    assert [found[name]["compute"] for name in ("fp32", "bf16")] == ["float32", "bfloat16"]
    assert all(found[name]["gap"] < 1e-6 < 1e-3 < found[name]["moved"] for name in ("fp32", "bf16"))
    assert found["lopsided"] == 100
    rows = by_precision(cli("check", f"{EXAMPLES}/loaded_keras.py:build", "-p", "bf16,fp16", "--json"))
    assert [(row["numerics"], row["engaged"]) for row in rows.values()] == [("ok", True)] * 3
    assert "saved with the float32 policy" in rows["bf16"]["engagement_notes"][0]


def test_the_small_examples_pass_check():
    targets = [f"{EXAMPLES}/{name}.py:build" for name in ("packed_rnn", "gan", "lightning_module")]
    rows = json.loads(cli("check", *targets, "-b", "8", "-p", "bf16", "--json").stdout)
    assert [(row["numerics"], row["engaged"], row["batch_size"]) for row in rows] == [("ok", True, 8)] * 6


@pytest.mark.other_frameworks
def test_lora_on_a_16_bit_base_gets_a_true_fp32_baseline():
    rows = by_precision(cli("check", f"{EXAMPLES}/lora.py:build", "-b", "1", "-p", "bf16", "--json"))
    assert (rows["fp32"]["stray_low_precision_share"], rows["bf16"]["numerics"]) == (0, "ok")
    assert rows["bf16"]["output_error"] > 1e-3 and "converted to fp32" in rows["fp32"]["engagement_notes"][0]


def test_the_notebook_shows_a_table_and_a_plot(tmp_path):
    notebook = nbformat.read(shutil.copy(EXAMPLES / "notebook.ipynb", tmp_path), 4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    shown = notebook.cells[-1].outputs[-1]["data"]["text/html"]
    assert "<table" in shown and "data:image/png;base64" in shown and "python:Net training" in shown
    assert "in low precision: 100%" in shown and "asked for" not in shown


def test_the_manual_quotes_each_example_in_ten_lines_or_fewer():
    sources = {path.name: path.read_text() for path in EXAMPLES.glob("*.py")}
    sources["notebook.ipynb"] = nbformat.read(EXAMPLES / "notebook.ipynb", 4).cells[-1].source + "\n"
    manual = (ROOT / "docs/tasks/own-model.md").read_text()
    quoted = dict(re.findall(r"own_model/([\w.]+)\).*?```python\n(.*?)```", manual, re.S))
    assert quoted.keys() == sources.keys()
    assert all(code in sources[name] and code.count("\n") <= 10 for name, code in quoted.items())
