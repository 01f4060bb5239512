"""No secret is stored, no gate passes without evidence, and the user's code is timed in its own process."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import ampbench
import warm_torch
from support import BRIEF, ROOT, by_precision, cli

SECRET = "hf_NOTAREALTOKEN"
LOOP = """
import torch
model = torch.nn.Linear(16, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(10**6):
    model(torch.randn(8, 16)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def test_a_scripts_secret_is_in_no_file_and_its_commands_still_work():
    checking = f"import sys\nprint(sys.argv)\nassert sys.argv[2] == {SECRET[:4]!r} + {SECRET[4:]!r}\n"
    raising = "    if model(torch.ones(1, 16)).sum().isfinite() and torch.is_autocast_enabled('cpu'):\n"
    Path("train.py").write_text(f"{checking}{LOOP}{raising}        raise ValueError(sys.argv[2])\n")
    arguments = ["--", "--token", SECRET, "--max-tokens", "128"]
    run = ["run", "train.py", "-p", "bf16", *BRIEF, "--rounds", 2, "--no-audit", "--out", "run"]
    done = cli(*run, *arguments, status=1)
    assert SECRET not in done.stdout + done.stderr and "ValueError: <secret:TOKEN>" in done.stdout
    assert not [
        path for path in Path("run").rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()
    ]

    pasted = shlex.split(ampbench.load("run").answers[0].lead.next_step.code)[1:]
    assert pasted[-4:] == ["--token", "<secret:TOKEN>", "--max-tokens", "128"]
    assert "set the environment variable TOKEN" in cli(*pasted, status=2).stderr
    assert "fp32 trains" in " ".join(cli(*pasted, env={"TOKEN": SECRET}, status=1).stdout.split())

    bare = ["run", "--resume", "--out", "run"]
    for resuming, env in (([*run, "--resume", *arguments], {}), (bare, {"TOKEN": SECRET})):
        for second in Path("run/records").glob("*/round-2*"):
            second.unlink()
        assert "<secret:TOKEN>" in cli(*bare, status=2).stderr
        cli(*resuming, env=env, status=1)
        assert ampbench.load("run").summary["rounds"][0] == 2


def test_a_script_whose_amp_is_off_trips_the_gate():
    Path("train.py").write_text(LOOP)
    done = cli("check", "train.py", "-p", "own", "--fail-on", "not-engaged", "--", "--amp", status=1)
    assert "The script used no AMP. That trips --fail-on not-engaged." in done.stdout
    assert "passed" not in done.stdout


@pytest.mark.parametrize("gate", ["not-engaged", "inconclusive"])
def test_a_precision_that_could_not_be_checked_trips_a_gate(gate):
    target = f"{ROOT}/tests/models/writing.py:plain"
    assert gate in cli("check", target, "-p", "tf32", "--device", "cpu", "--fail-on", gate, status=1).stdout


def test_an_answer_that_says_do_not_use_exits_with_1():
    Path("drifts.py").write_text(
        "import torch\nfrom ampbench import Task\nclass Net(torch.nn.Linear):\n    def forward(self, x):\n"
        "        y = super().forward(x)\n        return y if y.dtype == torch.float32 else 1.1 * y\n"
        "def build(batch_size):\n    return Task(Net(16, 16), [(torch.randn(batch_size, 16), None)])\n"
    )
    done = cli("check", "drifts.py:build", "-p", "bf16", "--mode", "infer", "--json", status=1)
    assert by_precision(done)["bf16"]["numerics"] == "drift" and "Do not use bf16" in done.stderr


DESCRIBING = """
import gc, json, os, resource
def describe():
    state = {"frozen": gc.get_freeze_count(), "collects": [gc.isenabled(), gc.get_threshold()]}
    state |= {"threads": torch.get_num_threads(), "autotunes": torch.backends.cudnn.benchmark}
    state |= {"limit": resource.getrlimit(resource.RLIMIT_DATA), "priority": os.nice(0)}
    state |= {name: os.environ[name] for name in os.environ if name.startswith(("MALLOC", "PYTHON", "OMP"))}
    return json.dumps(state)
"""


def test_the_users_code_is_timed_in_the_process_that_it_would_have_had(monkeypatch):
    monkeypatch.setenv(warm_torch.SERVED, "")  # so that the runs import PyTorch as a user's do
    Path("train.py").write_text(f"{DESCRIBING}{LOOP}    if step % 20 == 0: print(describe())\n")
    Path("model.py").write_text(
        f"import torch\nfrom ampbench import Task\n{DESCRIBING}"
        "def build(batch_size):\n    step = lambda model, batch: print(describe()) or model(batch).sum()\n"
        "    return Task(torch.nn.Linear(2, 2), [torch.ones(batch_size, 2)], step=step)\n"
    )
    alone = subprocess.check_output(
        [sys.executable, "-c", f"import torch\n{DESCRIBING}print(describe())"], text=True
    )

    def described(folder, *arguments):
        rows = json.loads(
            cli("run", *arguments, "-p", "fp32", *BRIEF, "--no-audit", "--json", "--out", folder).stdout
        )
        return [json.loads(Path(folder, row["log"]).read_text().splitlines()[-1]) for row in rows]

    assert described("plain", "train.py", "model.py:build") == [json.loads(alone)] * 2
    off, on = described("kept", "train.py", "--keep-freed-memory", "off,on")
    assert off == json.loads(alone) and on["MALLOC_MMAP_MAX_"] == "0"


def test_an_autocast_in_compiled_code_is_off_in_fp32_and_no_cache_is_shared():
    compiled = (
        "import os, torch\n@torch.compile(backend='aot_eager')\ndef product(x):\n"
        "    with torch.autocast('cpu', torch.bfloat16):\n        return x @ x\n"
        "print(product(torch.ones(2, 2)).dtype, os.environ['TORCHINDUCTOR_CACHE_DIR'])\n"
    )
    Path("train.py").write_text(compiled + LOOP)
    run = ["run", "train.py", "-p", "own", *BRIEF, "--no-audit", "--json", "--out", "run"]
    rows = json.loads(cli(*run, env={"TORCHINDUCTOR_CACHE_DIR": "mine"}).stdout)
    dtypes, caches = zip(*(Path("run", row["log"]).read_text().split()[-2:] for row in rows), strict=True)
    assert dtypes == ("torch.float32", "torch.bfloat16") and len({*caches, "mine"}) == 3
