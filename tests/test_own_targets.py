"""Ways to name the user's own model: in a package, as a module, and as an object in Python."""

import json
import threading
from pathlib import Path

import pytest
import torch
from torch import nn

import ampbench
from ampbench import Task, UsageError
from ampbench.plan import live_targets
from support import cli

BUILDER = """
import torch
from ampbench import Task
{imports}

def build(batch_size, flash=True, bias: bool = True, norm="none"):
    assert (flash, bias, norm) == (False, False, "false"), (flash, bias, norm)
    return Task(torch.nn.Linear(WIDTH, 2, bias), [torch.ones(batch_size, WIDTH)])
"""
FLAGS = ["--mode", "infer", "-p", "fp32", "--shape", "flash=false,bias=no,norm=false", "--json"]


@pytest.fixture
def project():
    files = {
        "pyproject.toml": "",
        "settings.py": "SCALE = 3",
        "src/shop/__init__.py": "",
        "src/shop/sizes.py": "from settings import SCALE\nWIDTH = 2 * SCALE",
        "src/shop/nets/__init__.py": "",
        "src/shop/nets/relative.py": BUILDER.format(imports="from ..sizes import WIDTH"),
        "src/shop/nets/absolute.py": BUILDER.format(imports="from shop.sizes import WIDTH"),
        "scripts/outside.py": BUILDER.format(imports="from shop.sizes import WIDTH"),
    }
    for name, text in files.items():
        (path := Path("my-project", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return Path("my-project")


def test_a_file_imports_from_its_package_and_its_project(project):
    files = ("src/shop/nets/relative.py", "src/shop/nets/absolute.py", "scripts/outside.py")
    rows = json.loads(cli("check", *(f"{project / file}:build" for file in files), *FLAGS).stdout)
    assert [row["parameters"] for row in rows] == [12] * 3


def test_a_module_is_a_target_and_a_wrong_one_is_refused_at_once(project):
    (row,) = json.loads(cli("check", "shop.nets.relative:build", *FLAGS, cwd=project).stdout)
    assert (row["workload"], row["parameters"]) == ("shop.nets.relative:build", 12)
    assert "no module shop.net" in cli("check", "shop.net:build", cwd=project, status=2).stderr
    assert "Choose from: build" in cli("check", "shop.nets.relative:built", cwd=project, status=2).stderr
    assert "Did you mean timm" in cli("check", "tim:resnet18", status=2).stderr


def test_a_task_and_a_function_are_taken_from_python_and_left_as_they_were():
    class Local(nn.Linear):
        pass

    def make(batch_size, width=4):
        return Task(Local(width, 2), [torch.randn(batch_size, width)], step=lambda model, x: model(x).sum())

    task = make(6)
    before = task.model.weight.clone()
    summary = ampbench.check(task, make, precision="bf16", quiet=True).summary
    assert list(summary["workload"]) == ["python:Local"] * 2 + ["python:make"] * 2
    assert (list(summary["batch_size"]), set(summary["numerics"])) == ([6, 6, 32, 32], {"ok"})
    assert torch.equal(task.model.weight, before) and task.batch_size is None
    assert [cell["shape"] for cell in ampbench.dry_run(make, shape={"width": 8}, precision="fp32")] == [
        {"width": 8}
    ]
    assert "Run that notebook or script again" in cli("check", "python:make", status=2).stderr


def test_slices_of_one_tensor_are_sent_once(tmp_path):
    inputs = torch.randn(2000, 100)
    live_targets._write(Task(None, list(inputs.split(10))), tmp_path / "task")
    assert (tmp_path / "task").stat().st_size < 2 * inputs.nbytes


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (nn.Linear(2, 2), {}, "ampbench.Task"),
        (Task(nn.Linear(2, 2), [torch.ones(3, 2)]), {"batch_size": 8}, "give a function"),
        (Task(nn.Linear(2, 2), [torch.ones(3, 2)]), {"resume": True}, "cannot be resumed"),
        (Task(nn.Linear(2, 2), (each for each in [1])), {}, "cannot be sent.*generator"),
        (Task(threading.Lock(), []), {}, "cannot be sent"),
    ],
)
def test_an_object_that_cannot_be_used_is_refused(target, options, message):
    with pytest.raises(UsageError, match=message):
        ampbench.run(target, **options)
