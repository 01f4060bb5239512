"""Rounds, schedules, faults and resuming, with real worker processes of a framework that only sleeps."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

import ampbench
from ampbench.worker import forking
from support import BRIEF, COMMAND, NAP, alive, by_precision, cli, eventually, with_sleepy

THREE_ROUNDS = [*NAP, "--device", "cpu", "--rounds", "3", "--seconds", "0.02", "--out", "run"]
SLOWLY = ["--seconds", "0.2"]


@pytest.fixture
def env(tmp_path):
    return with_sleepy(SLEEPY_DIARY=tmp_path / "diary")


def diary():
    return [line.split() for line in Path("diary").read_text().splitlines()]


def started_in_background(arguments, env):
    process = subprocess.Popen(
        [*COMMAND, *arguments], env=os.environ | env, stderr=subprocess.PIPE, text=True
    )
    eventually(
        lambda: any("block" in path.read_text() for path in Path().glob("run/records/*/round-2.jsonl"))
    )
    return process


def test_on_a_cpu_fresh_workers_take_turns(env):
    cli(*THREE_ROUNDS, *SLOWLY, env=env)
    run = ampbench.load("run")
    assert set(run.summary["schedule"]) == {"turns"}
    assert len({pid for _, pid, _ in diary()}) == 9
    first_round = run.blocks[run.blocks["round"] == 1]
    assert first_round["cell_id"][:3].nunique() == 3
    assert (run.blocks.groupby(["round", "cell_id"])["seconds"].sum() >= 0.2).all()
    assert (run.summary["fan_rpm"] == 1200).all()


@pytest.mark.parametrize("arguments", [["--shape", "live=1"], ["--schedule", "alone"]])
def test_workers_run_alone_in_rotating_order(env, arguments):
    cli(*THREE_ROUNDS, *arguments, env=env)
    order = ["fp32", "fp16", "bf16", "fp16", "bf16", "fp32", "bf16", "fp32", "fp16"]
    expected = [(precision, event) for precision in order for event in ("build", "warm", "finish")]
    assert [(precision, event) for precision, _, event in diary()] == expected


@pytest.mark.parametrize(
    ("fault", "status", "reason", "logged"),
    [
        ("hang", "timeout", "still warming up after 2 s", "in step"),
        ("exit", "failed", "exited with status 3", ""),
        ("orphan", "failed", "SIGABRT", "Aborted"),
    ],
)
def test_a_faulty_worker_costs_one_cell(env, fault, status, reason, logged):
    rows = by_precision(
        cli(*THREE_ROUNDS, "--shape", f"fault={fault}", "--timeout", 2, "--json", env=env, status=1)
    )
    assert (rows["fp16"]["status"], rows["fp16"]["throughput"]) == (status, None)
    assert reason in rows["fp16"]["reason"]
    assert logged in Path("run", rows["fp16"]["log"]).read_text()
    assert rows["bf16"]["rounds"] == 3
    assert not any(alive(int(pid)) for _, pid, _ in diary())


def test_a_stepper_that_cannot_be_audited_is_still_timed_and_says_so(env):
    row = by_precision(cli("run", "nap", "-f", "sleepy", *BRIEF, "--json", env=env))["bf16"]
    assert (row["status"], row["numerics"], row["engaged"]) == ("ok", "inconclusive", None)
    assert "own stepper" in row["numerics_reason"]


def test_a_faulty_collector_costs_only_its_readings(env):
    rows = by_precision(cli(*NAP, *BRIEF, "--json", env=env | {"SLEEPY_BROKEN_FAN": "1"}))
    assert "stuck" in rows["fp32"]["missing"]["fan"]
    assert rows["fp32"]["rss_bytes"] > 0


def test_an_unsupported_cell_alone_does_not_fail_a_run_but_nothing_running_does(env):
    rows = by_precision(cli(*NAP, *BRIEF, "-p", "tf32", "--json", env=env))
    assert (rows["fp32"]["status"], rows["tf32"]["status"]) == ("ok", "unsupported")
    done = cli("run", "cnn", "-f", "sleepy", *BRIEF, env=env, status=1)
    assert "Answer:       Nothing was measured. cnn is not written for Sleepy.\n" in done.stdout


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]
)
def test_a_stopped_run_leaves_no_process_and_resumes(env, stop, status):
    process = started_in_background([*THREE_ROUNDS, *SLOWLY, "--shape", "fault=child"], env)
    process.send_signal(stop)
    _, said = process.communicate()
    assert process.returncode == status
    assert "Traceback" not in said
    assert stop == signal.SIGKILL or "--resume" in said
    pids = {int(pid) for _, pid, _ in diary()} | {int(event[6:]) for *_, event in diary() if "=" in event}
    eventually(lambda: not any(map(alive, pids)), seconds=10)

    assert not ampbench.load("run").complete
    before = {path: path.read_bytes() for path in Path().glob("run/records/*/*")}
    rows = by_precision(cli("run", "--resume", "--out", "run", "--json", env=env))
    assert [row["rounds"] for row in rows.values()] == [3, 3, 3]
    assert len(ampbench.load("run").workers) == 9
    assert {path: path.read_bytes() for path in before} == before


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    cli(*NAP, *BRIEF, "-p", "bf16", cwd=(folder := tmp_path_factory.mktemp("run")), env=with_sleepy())
    return folder / "results"


@pytest.fixture
def unfinished(finished):
    shutil.copytree(finished, "results")
    (path,) = Path().glob("results/*/records/*/round-1.jsonl")
    path.write_text("")
    return path.parents[2]


def test_the_same_command_with_resume_finds_its_run(env, unfinished):
    cli(*NAP, *BRIEF, "-p", "BF16", "--mode", "train", "--resume", env=env)
    assert ampbench.load(unfinished).complete
    assert "already complete" in cli("run", "--resume", "--out", unfinished, env=env).stderr


def test_resume_does_not_mix_unlike_rounds(env, unfinished):
    resume = ["run", "--resume", "--out", unfinished]
    assert "cannot change" in cli(*resume, "-b", 9, env=env, status=2).stderr
    assert "version was 1 and is now 2" in cli(*resume, env=env | {"SLEEPY_VERSION": "2"}, status=2).stderr
    stored = json.loads((unfinished / "run.json").read_text())
    stored["machine"]["processor"] = "Abacus"
    (unfinished / "run.json").write_text(json.dumps(stored))
    assert "processor was Abacus" in cli(*resume, env=env, status=2).stderr


def test_resume_notices_an_edited_model(env):
    Path("m.py").write_text(
        "from sleepy import Nap\ndef build(batch_size):\n    return Nap(batch_size, 0, '')\n"
    )
    cli("run", "m.py:build", "-f", "sleepy", "--no-audit", *BRIEF, "--out", "run", env=env)
    next(Path().glob("run/records/*/*")).write_text("")
    Path("m.py").write_text("def build(batch_size): ...")
    assert "m.py has changed" in cli("run", "--resume", "--out", "run", env=env, status=2).stderr


def test_a_stored_run_is_never_overwritten(env, unfinished):
    before = (unfinished / "run.json").read_bytes()
    assert "already holds a run" in cli(*NAP, "--out", unfinished, env=env, status=2).stderr
    assert (unfinished / "run.json").read_bytes() == before


def test_a_terminal_shows_a_bar_with_the_time_left(env):
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, *THREE_ROUNDS, *SLOWLY], env=os.environ | env | {"TERM": "xterm"}, stderr=terminal
    ):
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert "━" in shown.decode()
    assert b" s left" in shown


FORK_WITNESS = """
import os, torch
from ampbench import Task
assert not hasattr(torch, "touched")
torch.touched = True
print("parent", os.getppid())
def build(batch_size):
    return Task(torch.nn.Linear(2, 2), [(torch.randn(batch_size, 2), None)])
"""


def test_forked_workers_share_a_fork_server_and_nothing_that_another_did():
    Path("witness.py").write_text(FORK_WITNESS)
    flags = {"precision": "bf16", "mode": "infer", "device": "cpu", "seconds": 0.02, "no_audit": True}
    run = ampbench.run("witness.py:build", rounds=2, quiet=True, **flags)
    parents = [int((run.folder / log).read_text().rpartition("parent")[2]) for log in run.workers["log"]]
    assert len(parents) == 4 and len(set(parents)) == 1
    assert parents[0] != os.getpid() and not alive(parents[0])


def test_a_scripts_first_look_and_its_checks_share_one_fork_server():
    Path("train.py").write_text(
        "import os, torch\nprint('parent', os.getppid())\nmodel = torch.nn.Linear(2, 2)\n"
        "optimizer = torch.optim.SGD(model.parameters())\n"
        "while True:\n    model(torch.randn(4, 2)).sum().backward()\n    optimizer.step()\n"
    )
    run = ampbench.check("train.py", precision="fp32", device="cpu", quiet=True)
    said = [re.findall(r"parent (\d+)", log.read_text()) for log in run.folder.glob("logs/*.audit.log")]
    assert len(said) == 2 and all(said)
    assert len({parent for parents in said for parent in parents}) == 1


def test_a_fork_server_that_has_opened_a_device_is_not_forked(monkeypatch):
    assert not forking.has_opened_a_device()
    monkeypatch.setattr(forking, "HARMLESS_FILES", tuple(set(forking.HARMLESS_FILES) - {"/dev/zero"}))
    with Path("/dev/zero").open():
        assert forking.has_opened_a_device()


def test_a_suite_runs_with_its_own_settings():
    Path("s.toml").write_text(
        "workload = 'nap'\nprecision = 'bf16'\nrounds = 2\nseconds = 0.02\nno_audit = true"
    )
    done = cli("run", "--suite", "s.toml", "--device", "cpu", "--json", env=with_sleepy())
    assert [(row["precision"], row["rounds"]) for row in json.loads(done.stdout)] == [
        ("fp32", 2),
        ("bf16", 2),
    ]
