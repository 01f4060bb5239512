"""Whole runs with real PyTorch workers."""

import json
from pathlib import Path

import pytest

import ampbench
from support import BRIEF, ROOT, by_precision, cli


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return ampbench.run(
        "cnn", device="cpu", rounds=2, seconds=0.2, out=tmp_path_factory.mktemp("run"), quiet=True
    )


def test_every_precision_is_measured_with_an_interval(run):
    summary = run.summary.set_index("precision")
    assert summary["status"].to_dict() == {"fp32": "ok", "fp16": "ok", "bf16": "ok"}
    for precision in ("fp16", "bf16"):
        row = summary.loc[precision]
        assert row["speedup_low"] < row["speedup"] < row["speedup_high"]
        assert row["speedup"] == pytest.approx(row["throughput"] / summary.loc["fp32", "throughput"])
    assert (summary["cpu_util"] > 0).all()
    assert summary["gpu_util"].isna().all()
    assert summary["numerics"].eq("ok").all() and summary["engaged"].all()
    assert summary["low_precision_share"].dropna().to_dict() == {"fp16": 1, "bf16": 1}
    assert set(summary["shape"]) == {"image_size=16, width=16, classes=10"}


def test_only_fp16_scales_its_loss(run):
    scaled = run.blocks.dropna(subset="loss_scale")["cell_id"]
    assert {cell_id.rpartition("-")[2] for cell_id in scaled} == {"fp16"}


def test_the_folder_is_whole_and_says_that_it_ran_on_the_cpu(run):
    stored = json.loads((run.folder / "run.json").read_text())
    assert stored["format_version"] == 5
    assert stored["environments"]["torch"]["build"]["version"].startswith("2.")
    assert all((run.folder / log).is_file() for log in run.workers["log"])
    assert "This ran on the CPU" in (run.folder / "report.html").read_text()
    assert len(list(run.folder.glob("plots/*.png"))) == 7
    assert ampbench.load(run.folder).summary.equals(run.summary)


def test_the_example_runs_for_inference():
    target = f"{ROOT}/examples/torch_model.py:build"
    rows = by_precision(cli("run", target, *BRIEF, "-p", "fp32", "--mode", "infer", "-b", 8, "--json"))
    assert (rows["fp32"]["status"], rows["fp32"]["batch_size"], rows["fp32"]["shape"]) == ("ok", 8, "64")


NOISY = """
import os, sys, argparse, torch
from ampbench import Task
from helper import WIDTH

argparse.ArgumentParser().parse_args()
print('{"result": "printed at import"}')

class Net(torch.nn.Linear):
    def forward(self, left, right):
        os.write(1, b"\\xff not even text\\n")
        return super().forward(left + right)

def build(batch_size):
    rows = [((torch.randn(WIDTH), torch.randn(WIDTH)), 1) for _ in range(30)]
    loader = torch.utils.data.DataLoader(rows, batch_size=6, num_workers=1, persistent_workers=True)
    net = Net(WIDTH, 2)
    return Task(net, loader, torch.nn.CrossEntropyLoss(), torch.optim.AdamW(net.parameters()))
"""


def test_a_users_noisy_model_with_a_live_loader():
    Path("my models").mkdir()
    Path("my models/helper.py").write_text("WIDTH = 5")
    Path("my models/net,1.py").write_text(NOISY)
    done = cli("run", "my models/net,1.py:build", *BRIEF, "-p", "fp32", "--json", "--out", "run")
    row = by_precision(done)["fp32"]
    assert (row["status"], row["schedule"], row["batch_size"], row["shape"]) == ("ok", "alone", 6, "5")
    assert "batches of 6, not the 32" in done.stderr
    assert b"printed at import" in Path("run", row["log"]).read_bytes()


FAULTY = """
import ctypes, os, signal, torch
from ampbench import Task

class Net(torch.nn.Linear):
    def forward(self, x):
        out = super().forward(x)
        if out.dtype == torch.float16:
            torch.empty(2**50) if len(x) == 1 else ctypes.string_at(0)
        if out.dtype == torch.bfloat16:
            os.kill(os.getpid(), signal.SIGKILL) if len(x) == 1 else {}["mistake"]
        return out

def build(batch_size):
    return Task(Net(2, 2), [(torch.randn(batch_size, 2), torch.randn(batch_size, 2))], torch.nn.MSELoss())
"""


def test_each_kind_of_fault_costs_one_cell_and_a_mistake_shows_its_traceback():
    Path("faulty.py").write_text(FAULTY)
    done = cli(
        "run", "faulty.py:build", *BRIEF, "-b", "1,2", "--no-audit", "--json", "--out", "run", status=1
    )
    fp32, oom, killed, fp32_again, segfault, mistake = rows = json.loads(done.stdout)
    assert [row["status"] for row in rows] == ["ok", "oom", "failed", "ok", "failed", "failed"]
    assert fp32["throughput"] > 0 and fp32_again["throughput"] > 0
    assert "--batch-size" in oom["reason"]
    assert "SIGKILL" in killed["reason"]
    assert "SIGSEGV" in segfault["reason"]
    assert "faulty.py" in Path("run", segfault["log"]).read_text()
    assert mistake["reason"] == "KeyError: 'mistake'"
    assert 'faulty.py", line 11, in forward' in done.stderr
    assert "worker/timing.py" not in done.stderr
