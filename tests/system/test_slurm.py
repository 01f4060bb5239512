import json
import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

import ampbench
from support import COMMAND, NAP, ROOT, alive, by_precision, cli, eventually, with_sleepy
from system.slurm_cluster import running_cluster

pytestmark = pytest.mark.system
SLURM = ["--launcher", "slurm", "--out", "run", "--json"]
BRIEF = ["--rounds", 2, "--seconds", 0.1]
STUCK = [*NAP, "--shape", "fault=hang", "-b", "1,2,3", "-p", "fp16", *BRIEF, *SLURM]
SUITE = """
workloads = ["cnn"]
precision = ["bf16"]
batch_size = [2, 4, 8]
rounds = 2
seconds = 0.2
partition = "main"
time = "00:10:00"
launcher = "slurm"
"""


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as variables:
        yield variables | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"} | with_sleepy()


@pytest.fixture
def env(cluster):
    yield cluster
    subprocess.run(
        ["scancel", *jobs(cluster, "PENDING,RUNNING")], env=os.environ | cluster, capture_output=True
    )
    eventually(lambda: not jobs(cluster, "PENDING,RUNNING,COMPLETING"))


def jobs(env, states):
    command = ["squeue", "-h", "-t", states, "-o", "%i", "-S", "i"]
    return subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True, check=True
    ).stdout.split()


@contextmanager
def started(env, *arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], env=os.environ | env, **pipes) as harness:
        try:
            yield harness
        finally:
            harness.kill()


def test_a_cancelled_job_costs_only_its_cells_and_is_resumed(env):
    Path("suite.toml").write_text(SUITE)
    with started(env, "run", "--suite", "suite.toml", "--out", "run", "--json") as harness:
        eventually(lambda: list(Path("run/jobs").glob("1-*/*/run/records/*/round-1.jsonl")), seconds=180)
        (victim,) = Path("run/jobs").glob("1-*/[0-9]*")
        subprocess.run(["scancel", victim.name], env=os.environ | env, check=True)
        said, complaints = harness.communicate(timeout=400)
    assert harness.returncode == 1, complaints
    rows = json.loads(said)
    assert [row["status"] for row in rows] == ["failed"] * 2 + ["ok"] * 4
    assert "was cancelled" in rows[0]["reason"] and "--resume" in rows[0]["reason"]

    done = cli("run", "--resume", "--out", "run", "--time", 12, "--json", env=env)
    assert "Submitting 1 job " in done.stderr
    resumed = json.loads(done.stdout)
    assert [row["throughput"] for row in resumed[2:]] == [row["throughput"] for row in rows[2:]]
    assert {(row["status"], row["numerics"], row["rounds"], row["device"]) for row in resumed} == {
        ("ok", "ok", 2, "cpu")
    }
    assert all(
        first["nodes"] == second["nodes"] for first, second in zip(resumed[::2], resumed[1::2], strict=True)
    )
    assert {node for row in resumed for node in row["nodes"]} == {1, 2}
    assert all(Path("run", row["log"]).is_file() for row in resumed)
    run = ampbench.load("run")
    assert run.complete and all(node["processor"] for node in run.stored.manifest.nodes)
    page = Path("run/report.html").read_text()
    assert "Node 2" in page and "vega-" not in page + Path("run/run.json").read_text()


def test_a_job_whose_worker_was_killed_is_submitted_again(env):
    Path("fp16.faults").write_text("\nSIGTERM")
    assert (
        by_precision(cli(*NAP, "-p", "fp16", *BRIEF, *SLURM, env=env, status=1))["fp16"]["status"] == "failed"
    )
    done = cli("run", "--resume", "--out", "run", "--json", env=env)
    assert [(row["status"], row["rounds"]) for row in json.loads(done.stdout)] == [("ok", 2)] * 2
    assert len(list(Path("run/jobs").glob("*/*/replaced-records/round-*.jsonl"))) == 2


def test_two_nodes_train_one_model(env):
    done = cli("run", "cnn", "--nodes", 2, "-p", "bf16", "--comm-precision", "bf16", *BRIEF, *SLURM, env=env)
    for row in json.loads(done.stdout):
        assert (row["status"], row["numerics"], row["ranks"], row["nodes"]) == ("ok", "ok", 2, [1, 2])
        assert [member["node"] for member in row["members"]] == [1, 2]
        assert row["comm_error"] < (8e-3 if row["variant"] else 1e-7)
    run = ampbench.load("run")
    assert set(zip(run.blocks["rank"], run.blocks["node"], strict=True)) == {(0, 0), (1, 1)}
    assert set(run.telemetry["node"]) == {0, 1}


def test_a_rank_that_dies_on_the_other_node_costs_only_its_cell(env):
    model = [f"{ROOT}/tests/models/data_parallel.py:faulty", "--shape", "fault=die", "--allow-writes"]
    rows = by_precision(
        cli("run", *model, "--nodes", 2, "-p", "bf16", "--no-audit", *BRIEF, *SLURM, env=env, status=1)
    )
    assert (rows["fp32"]["rounds"], rows["bf16"]["status"]) == (2, "failed")
    assert rows["bf16"]["reason"].startswith("Rank 1: The worker was ended by SIGKILL")
    assert not [path for path in Path("pids").iterdir() if alive(int(path.name))]


def test_ctrl_c_cancels_running_and_waiting_jobs(env):
    with started(env, *STUCK) as harness:
        eventually(lambda: len(jobs(env, "RUNNING")) == 2 and jobs(env, "PENDING"))
        harness.send_signal(signal.SIGINT)
        assert "--resume" in harness.communicate(timeout=60)[1]
    assert harness.returncode == 130
    eventually(lambda: not jobs(env, "PENDING,RUNNING,COMPLETING"), seconds=30)
    assert all("was cancelled" in reason for reason in ampbench.load("run").summary["reason"])


def test_jobs_that_outlive_a_killed_harness_are_gathered_and_not_repeated(env):
    with started(env, *NAP, "-b", "1,2,3", "-p", "fp16", "--within", 90, "--seconds", 0.3, *SLURM):
        eventually(lambda: len(list(Path("run/jobs").glob("*/[0-9]*/*.pkl"))) >= 3)
        eventually(lambda: list(Path("run/jobs").glob("1-*/*/nodes.json")))
    done = cli("run", "--resume", "--out", "run", "--json", env=env)
    assert "Submitting" not in done.stderr
    assert {row["rounds"] for row in json.loads(done.stdout)} == {5}


def test_a_job_that_cannot_start_or_whose_model_has_changed_says_so(env):
    (row,) = json.loads(
        cli(*NAP, "-p", "fp32", "--partition", "short", "--time", "1h", *SLURM, env=env, status=1).stdout
    )
    assert "could never start (PartitionTimeLimit: lower --time)" in row["reason"]
    cli("run", "--resume", "--out", "run", "--time", 5, env=env)
    Path("m.py").write_text("def build(batch_size): ...")
    with started(
        env,
        "run",
        "m.py:build",
        "-f",
        "sleepy",
        "-p",
        "fp32",
        "--sbatch",
        "hold",
        "--launcher",
        "slurm",
        "--out",
        "edited",
        "--json",
    ) as harness:
        eventually(lambda: jobs(env, "PENDING"))
        Path("m.py").write_text("def build(batch_size): return 1")
        subprocess.run(["scontrol", "release", *jobs(env, "PENDING")], env=os.environ | env, check=True)
        assert (
            "has changed since the run began" in json.loads(harness.communicate(timeout=120)[0])[0]["reason"]
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--partition", "gpu"], "choose from: main, short"),
        (["--gpus", 1], "Slurm refused a job"),
        (["--sbatch", "no-such-option"], "Slurm refused a job"),
        (["--device", "cuda:1"], "only a kind"),
    ],
)
def test_a_wrong_call_is_refused_and_leaves_the_folder_free(env, arguments, message):
    assert message in cli(*NAP, *SLURM, *arguments, env=env, status=2).stderr
    assert not Path("run/run.json").exists() and not Path("run/jobs").exists()
