import json
import shlex
from pathlib import Path

import pytest

from ampbench.errors import UsageError
from ampbench.plan.planner import make_plan
from ampbench.protocols.kept_lines import kept_line
from ampbench.protocols.recipe import read_recipe
from ampbench.studies import studies
from support import cli, request


def plan(*targets, **options):
    return make_plan(request(*targets, device="cpu", **options))


def test_the_default_is_resnet50_in_every_precision_that_runs():
    cells = plan().cells
    assert [cell.precision for cell in cells] == ["fp32", "fp16", "bf16"]
    assert {(cell.workload, cell.framework, cell.mode) for cell in cells} == {("resnet50", "torch", "train")}
    assert cells[0].shape["image_size"] == 64


def test_the_baseline_is_always_added_and_the_control_copies_it():
    baseline, control, tf32, bf16 = plan("cnn", precision="bf16,tf32", control=True).cells
    assert (baseline.precision, control.precision, control.runs_as) == ("fp32", "control", "fp32")
    assert {control.baseline_id, tf32.baseline_id, bf16.baseline_id} == {baseline.cell_id}
    assert (bf16.reference_id, control.reference_id) == (tf32.cell_id, None)
    assert "NVIDIA GPU" in tf32.unsupported


def test_each_combination_is_its_own_comparison():
    made = plan("cnn", "resnet18", mode="train,infer", batch_size=[2, 4], precision="bf16")
    assert len(made.comparisons()) == 8
    assert len({cell.cell_id for cell in made.cells}) == 16


def test_spellings_that_people_type_give_the_same_plan():
    typed = plan("ResNet-50", "resnet50", framework="PyTorch", precision=["FP16, bfloat16,", "float16"])
    assert typed == plan("resnet50", framework="torch", precision="fp16,bf16")


def test_shape_changes_only_the_workloads_that_have_the_key():
    cells = plan("cnn", "resnet18", shape="width = 8, image-size=32", precision="fp32").cells
    assert cells[0].shape == {"image_size": 32, "width": 8, "classes": 10}
    assert cells[1].shape == {"image_size": 32, "classes": 1000}


def test_files_with_alike_names_get_distinct_and_harmless_ids():
    for name in ("a b.py", "a;b.py"):
        Path(name).write_text("from elsewhere import make as build")
    ids = [cell.cell_id for cell in plan("a b.py:build", "a;b.py:build", precision="fp32").cells]
    assert ids == ["1-a-b-py-build-torch-train-b32-fp32", "2-a-b-py-build-torch-train-b32-fp32"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8"])
def test_a_file_saved_on_windows_is_accepted(encoding):
    Path("m.py").write_bytes("# café\r\ndef build(batch_size):\r\n    pass\r\n".encode(encoding))
    assert plan("m.py:build").cells[0].builder.endswith("m.py:build")


def test_the_command_keeps_a_hostile_name_as_one_word():
    asked = request("$(rm x); 'a'.py:build", precision="bf16", shape={"n": 2}, control=True, seconds=0.5)
    assert shlex.split(asked.command("run")) == [
        *["ampbench", "run", "$(rm x); 'a'.py:build"],
        *["-p", "bf16", "--shape", "n=2", "--control", "--seconds", "0.5"],
    ]


def test_list_shows_workloads_with_both_sizes_and_the_cpu():
    found = json.loads(cli("list", "--json").stdout)
    resnet50 = next(each for each in found["workloads"] if each["name"] == "resnet50")
    assert resnet50["standard"]["shape"]["image_size"] == 224
    assert "cpu" in [device["id"] for device in found["devices"]]
    assert "ResNet-50 v1.5" in cli("list").stdout


@pytest.mark.parametrize(
    ("named", "options", "abilities"),
    [
        ("cnn", {}, set()),
        ("model.py:build", {}, {"is_in_python_file"}),
        ("train.py", {"allow_writes": True}, {"owns_loop", "is_in_python_file"}),
        ((), {"module": "train", "allow_writes": True}, {"owns_loop", "runs_as_module"}),
        ("model.onnx", {}, {"is_exported"}),
        ("true", {"study": "watch"}, {"owns_loop"}),
    ],
)
def test_a_target_says_what_it_can_do(named, options, abilities):
    for name, text in {"model.py": "def build(): ...", "train.py": "print()", "model.onnx": ""}.items():
        Path(name).write_text(text)
    asked = request(*filter(None, [named]), device="cpu", **options)
    target = studies()[options.get("study", "run")].plan(asked).cells[0].target
    known = ("owns_loop", "is_exported", "is_in_python_file", "runs_as_module", "is_temporary")
    assert {name for name in known if getattr(target, name)} == abilities


@pytest.mark.parametrize(
    ("typed", "planned"), [("recipe", ["fp32", "recipe"]), ("Recipe,bf16", ["fp32", "bf16", "recipe"])]
)
def test_a_recipe_can_be_asked_for_without_plain_amp(typed, planned):
    Path("recipe.json").write_text('{"precision": "bf16", "keep_fp32": ["0"]}')
    plan = make_plan(request("cnn", device="cpu", precision=typed, recipe="recipe.json"))
    assert [cell.precision for cell in plan.cells] == planned
    with pytest.raises(UsageError, match="needs --recipe"):
        make_plan(request("cnn", device="cpu", precision=typed))


def test_a_recipes_numbers_are_read_as_programs_write_them():
    recipe = {"recipe_version": 2.0, "precision": "fp16", "keep_fp32": []}
    line = kept_line(__file__, 3)._asdict() | {"line": 3.0}
    assert read_recipe(recipe | {"lines": [line]}).edits.lines[0].line == 3
    with pytest.raises(UsageError, match='needs a "file", a "line"'):
        read_recipe(recipe | {"lines": [line | {"line": float("inf")}]})
