"""--resume after a shared machine has cost a cell its worker, or has stopped a run at its very start."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

import ampbench
from support import NAP, by_precision, cli, with_sleepy

RUN = [*NAP, "--device", "cpu", "--rounds", 3, "--seconds", 0.02, "--timeout", 2, "--json", "--out", "run"]
RESUME = ["run", "--resume", "--json", "--out", "run"]
ENV = with_sleepy()


def befall(precision, *faults):
    Path(f"{precision}.faults").write_text("\n".join(faults))


def attempts():
    return sorted(path.stem for path in Path("run/records").glob("*/*.jsonl"))


@pytest.mark.parametrize(
    ("fault", "status"), [("SIGTERM", "failed"), ("SIGKILL", "failed"), ("hang", "timeout"), ("oom", "oom")]
)
def test_a_lost_cell_is_tried_again_from_the_round_that_it_lost(fault, status):
    befall("fp16", "", fault)
    done = cli(*RUN, env=ENV, status=1)
    assert by_precision(done)["fp16"]["status"] == status
    assert "ampbench run --resume --out run" in done.stderr
    first_round = ampbench.load("run").blocks.query("round == 1")

    rows = by_precision(cli(*RESUME, env=ENV))
    assert [(row["status"], row["rounds"]) for row in rows.values()] == [("ok", 3)] * 3
    run = ampbench.load("run")
    assert len(run.workers) == 9 and run.complete
    assert run.blocks.query("round == 1").equals(first_round)
    assert attempts() == ["round-1", "round-2", "round-2-attempt-2", "round-3", "round-3-attempt-2"]
    assert "already complete" in cli(*RESUME, env=ENV).stderr


def test_a_crash_is_not_tried_again_and_outlasts_another_cells_retry():
    befall("fp16", "SIGTERM")
    befall("bf16", "", "SIGSEGV")
    cli(*RUN, env=ENV, status=1)
    rows = by_precision(cli(*RESUME, env=ENV, status=1))
    assert (rows["fp16"]["rounds"], rows["bf16"]["status"]) == (3, "failed")
    assert "SIGSEGV" in rows["bf16"]["reason"]
    assert "already complete" in cli(*RESUME, env=ENV, status=1).stderr


def test_every_round_pairs_cells_of_one_attempt():
    befall("fp16", "SIGTERM")
    cli(*RUN, env=ENV, status=1)
    befall("bf16", "SIGTERM")  # in the retry, so that its first rounds 2 and 3 lose their baseline
    cli(*RESUME, env=ENV, status=1)
    cli(*RESUME, env=ENV)
    workers = ampbench.load("run").workers
    assert len(workers) == 9 and workers["log"].str.contains("attempt-3").all()


def test_a_lost_audit_is_made_again_and_may_be_given_longer():
    Path("model.py").write_text(
        "import os, signal, time, torch\nfrom ampbench import Task\n"
        "def build(batch_size):\n"
        "    time.sleep(60 * os.path.exists('busy'))\n"
        "    return Task(torch.nn.Linear(4, 4), [(torch.randn(batch_size, 4), None)])\n"
    )
    Path("busy").touch()
    check = ["check", "model.py:build", "--mode", "infer", "-p", "bf16", "--device", "cpu", "--json"]
    assert by_precision(cli(*check, "--timeout", 1, status=1))["bf16"]["status"] == "timeout"
    Path("busy").unlink()
    assert by_precision(cli("check", "--resume", "--timeout", 60, "--json"))["bf16"]["numerics"] == "ok"


def test_a_sweep_does_not_take_a_terminated_worker_for_its_limit():
    sweep = ["sweep", *NAP[1:], "-p", "fp32", "--device", "cpu", "--seconds", 0.02, "--rounds", 1]
    befall("fp32", "", "SIGTERM", "", "oom", "oom")
    cli(*sweep, "--out", "run", env=ENV, status=1)
    assert not ampbench.load("run").complete
    befall("fp32", "", "oom", "oom", "oom")
    rows = json.loads(cli("sweep", *RESUME[1:], env=ENV).stdout)
    assert rows[-1]["largest_batch"] == 4
    assert "already complete" in cli("sweep", *RESUME[1:], env=ENV).stderr


def test_a_run_that_stored_nothing_gives_the_command_to_start_again():
    cli(*NAP, "-p", "bf16", "--device", "cpu", "--rounds", 1, "--seconds", 0.02, env=ENV)
    (folder,) = Path("results").iterdir()
    for path in set(folder.iterdir()) - {folder / "logs"}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for arguments in ([], ["--out", folder]):
        said = cli("run", "--resume", *arguments, env=ENV, status=2).stderr
        assert "stopped before it stored anything" in said
    again = shlex.split(said.partition("Start it again: ")[2])
    cli(*again[1:], env=ENV)
    assert list(ampbench.load(folder).summary["precision"]) == ["fp32", "bf16"]
    said = cli("run", "cnn", "--resume", "--out", "nowhere", status=2).stderr
    assert said.endswith("Start it again: ampbench run cnn --out nowhere\n")
