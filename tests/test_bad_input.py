import signal
import subprocess
import sys
from pathlib import Path

import pytest

import ampbench
from ampbench.cli import main
from support import cli

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["resnet51"], ["'resnet51'", "Did you mean resnet50", "cnn", "file.py:function"]),
        (["-p", "fp61"], ["'fp61'", "fp32, tf32, fp16, bf16"]),
        (["-p", ","], ["--precision is empty"]),
        (["-f", "torhc"], ["Did you mean torch"]),
        (["--mode", "tran"], ["train, infer"]),
        (["--schedule", "both"], ["auto, turns, alone"]),
        (["-b", "0"], ["--batch-size", "from 1", "'0'"]),
        (["-b", "8,x"], ["--batch-size", "'x'"]),
        (["-b", ",".join(map(str, range(1, 400)))], ["1,000 configurations"]),
        (["--rounds", "0"], ["--rounds", "from 1"]),
        (["--seconds", "nan"], ["--seconds"]),
        (["--timeout", "-1"], ["--timeout"]),
        (["--shape", "size=3"], ["'size'", "image_size"]),
        (["--shape", "image_size=0"], ["image_size", "from 1"]),
        (["--shape", "224"], ["KEY=VALUE"]),
        (["gpt2", "--shape", "width=100"], ["multiple of 64"]),
        (["bert-base", "--shape", "length=513"], ["at most 512"]),
        (["timm:"], ["timm:NAME"]),
        (["hf:./absent"], ["no folder"]),
        (["cnn:big"], ["takes no name"]),
        (["--device", "tpu"], ["'tpu'", "cuda:N"]),
        (["absent.py:build"], ["no file", "absent.py"]),
        (["model.py"], ["model.py:build"]),
        (["model.py:biuld"], ["no function 'biuld'", "build"]),
        (["--out", "model.py"], ["Cannot write to model.py"]),
        (["--out", "."], ["not empty"]),
        (["--resume"], ["no unfinished run"]),
        (["--resume", "--out", "absent"], ["absent does not exist", "Start it again: ampbench run"]),
    ],
)
def test_a_wrong_call_names_its_cause_and_leaves_nothing(arguments, expected, monkeypatch, capsys):
    Path("model.py").write_text("def build(batch_size): ...")
    monkeypatch.setattr(sys, "argv", ["ampbench", "run", *arguments])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit, match=r"^2$"):
        main()
    check_refusal(*capsys.readouterr(), expected)


def test_a_card_that_is_not_there_is_refused_likewise():
    Path("model.py").touch()
    done = cli("run", "--device", "cuda", env=NO_GPU, status=2)
    check_refusal(done.stdout, done.stderr, ["No NVIDIA GPU", "auto, cpu"])


def check_refusal(printed, said, expected):
    assert [text for text in expected if text not in said] == []
    assert "Traceback" not in said
    assert printed == ""
    assert [path.name for path in Path().iterdir()] == ["model.py"]


def test_python_callers_get_the_same_refusal():
    with pytest.raises(ampbench.UsageError, match="--batch-size"):
        ampbench.run("cnn", batch_size=0)


def test_no_framework_waits_for_the_libraries_of_the_report():
    code = "import ampbench.studies.conducting, sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "ampbench.runner.execution" in loaded.split()
    assert not {"pandas", "matplotlib", "scipy"} & set(loaded.split())


@pytest.mark.parametrize("statement", ["import ampbench", "import ampbench.cli", "import ampbench.api"])
def test_help_and_refusals_load_nothing_heavy(statement):
    code = f"{statement}; import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"pandas", "numpy", "matplotlib", "scipy", "torch"} & set(loaded.split())
