"""Runs the command as a user does, and writes run folders from chosen figures."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path

import psutil
import pytest

import ampbench
import forked_command
from ampbench.plan.planner import make_plan
from ampbench.protocols.device import Device
from ampbench.report.summary import rows
from ampbench.store.manifest import Environment, Manifest, write_manifest
from ampbench.store.records import AUDIT, RoundWriter
from ampbench.studies import studies
from ampbench.studies.conducting import conduct

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "ampbench"]
BRIEF = ["--device", "cpu", "--rounds", "1", "--seconds", "0.1"]
NAP = ["run", "nap", "-f", "sleepy", "--no-audit"]
OTHER_FRAMEWORKS = [
    pytest.param(name, marks=pytest.mark.other_frameworks) for name in ("tensorflow", "mxnet", "jax")
]


def request(*targets, study="run", **options):
    return studies()[study].request(targets, **options)


def unreported(study, *targets, **options):
    """A run in this process. It draws no plots, which take as long as a small check does.

    For the same reason, a check goes no further than its first steps, unless it is given `steps`.
    """
    options = {"steps": 1} | options if study == "check" else options
    asked = request(*map(str, targets), study=study, **options)
    return conduct(studies()[study], asked, None, resume=False, quiet=True, report=ampbench.load)


def rows_by_precision(run):
    return {row["precision"]: row for row in rows(run.summary)}


def with_sleepy(**variables):
    paths = [str(ROOT / "tests/plugins"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(paths)} | {name: str(value) for name, value in variables.items()}


def cli(*arguments, cwd=None, env=None, status=0):
    words, how = list(map(str, arguments)), {"cwd": cwd, "env": os.environ | (env or {}), "timeout": 900}
    if "LD_LIBRARY_PATH" in how["env"]:  # which only a new process reads
        done = subprocess.run([*COMMAND, *words], capture_output=True, text=True, **how)
    else:
        done = forked_command.run(words, **how)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def installed(project, folder):
    """Installs a copy of an example's package under the folder, and gives the variables that show it."""
    shutil.copytree(project, folder / "plugin")
    flags = ["--no-index", "--no-deps", "--no-build-isolation", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, folder / "plugin"], check=True)
    return {"PYTHONPATH": str(folder / "site")}


def by_precision(done):
    return {row["precision"]: row for row in json.loads(done.stdout)}


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


CARD = Device("cuda:0", "cuda", "Test card", True, 2**34, {}, "GPU-0", sensor_lag_seconds=1.0)
WORKER = {
    "status": "ok",
    "log": "logs/x.log",
    "schedule": "alone",
    "batch_size": 16,
    "input_shape": [3, 16, 16],
    "build_seconds": 1.0,
    "first_step_seconds": 2.0,
    "warmup_seconds": 3.0,
    "warmup_steps": 4,
    "settings": {},
    "variables": {},
}


def made_up_run(
    folder,
    throughputs,
    *,
    gpu=True,
    workers=None,
    blocks=None,
    samples=None,
    workload="cnn",
    audits=None,
    experiments=None,
    card="Test card",
    batches=None,
    emulated=(),
):
    """`throughputs` gives each precision's samples a second by round; the others override records."""
    precisions = [name for name in throughputs if name != "control"]
    rounds = len(throughputs["fp32"])
    asked = request(
        "cnn",
        precision=precisions,
        control="control" in throughputs,
        device="cpu",
        rounds=rounds,
        batch_size=batches,
    )
    plan = make_plan(asked)
    device = (
        replace(CARD, name=card)
        if gpu
        else replace(plan.devices["cpu"], caveats=dict.fromkeys(emulated, "it is emulated"))
    )
    cells = tuple(replace(cell, device=device.id, unsupported=None, workload=workload) for cell in plan.cells)
    study = "explain" if experiments else "run"
    plan = replace(plan, audit=bool(audits), study=study, cells=cells, devices={device.id: device})
    environments = {"torch": Environment("torch", "PyTorch", {"version": "9.9"})}
    folder.mkdir(parents=True, exist_ok=True)
    started = "2026-01-02T03:04:05+00:00"
    write_manifest(
        folder, Manifest("0", started, f"ampbench run {workload}", {}, plan, {"cores": "2"}, environments)
    )
    for cells in plan.comparisons().values():
        for number in range(1, rounds + 1):
            with closing(RoundWriter(folder, cells[0].comparison_id, number)) as writer:
                for cell in cells:
                    name = cell.precision
                    block = {"steps": 10, "samples": 160, "seconds": 160 / throughputs[name][number - 1]}
                    block |= {"finite": True, "loss": 1.0, "loss_scale": None, "skipped_steps": 0}
                    writer.write(cell, "block", block | (blocks or {}).get(name, {}))
                    for sample in (samples or {}).get(name, []):
                        writer.write(cell, "sample", sample)
                    if experiments:
                        writer.write(cell, "experiment", {"failures": {}} | experiments[name])
                    writer.write(
                        cell,
                        "worker",
                        WORKER | {"batch_size": cell.batch_size} | (workers or {}).get(name, {}),
                    )
                writer.finish(1.0)
        if audits:
            with closing(RoundWriter(folder, cells[0].comparison_id, AUDIT)) as writer:
                for cell in cells:
                    writer.write(cell, "audit", healthy_audit(cell) | audits.get(cell.precision, {}))
                writer.finish(1.0)
    return ampbench.load(folder)


def layer(name, error=0.003, sensitivity=0.003, peak=10.0, dtype="float16"):
    return {
        "name": name,
        "dtype": dtype,
        "peak": peak,
        "small": 0.01,
        "error": error,
        "sensitivity": sensitivity,
    }


def healthy_audit(cell):
    dtype = {"fp16": "float16", "bf16": "bfloat16"}.get(cell.format, "float32")
    audit = {"status": "ok", "log": "logs/x.log", "parameters": 7, "macs": 100, "trace_notes": []}
    audit |= {"operators": [{"layer": "a", "dtype": dtype, "macs": 100}], "steps": 8, "batches": 2}
    audit |= {"skipped_steps": 0, "steps_finite": True, "outputs_finite": True, "scale_settled": True}
    audit |= {"loss_scales": [65536.0] * 9 if cell.format == "fp16" else []}
    if dtype == "float32":
        audit |= dict.fromkeys(("matmul_error", "convolution_error"), 3e-4 if cell.format == "tf32" else 3e-7)
    if cell.role != "baseline":
        audit |= {"compared": True, "output_error": 0.003, "output_sensitivity": 0.003}
        audit |= {"gradient_error": 0.01, "gradient_sensitivity": 0.01, "layers": [layer("a"), layer("b")]}
    return audit


def card_samples(utilisation, watts):
    """Five timed seconds on a card whose sensors still show the idle time before them for one."""
    return [
        {
            "window": 1,
            "elapsed": tick / 2,
            "edge": tick in (0, 10),
            "gpu_util": utilisation if 2 <= tick < 10 else 0,
            "power_w": 1.0,
            "energy_j": 5000 + watts * max(tick / 2 - 1, 0),
            "cpu_seconds": 30 + 1.4 * tick / 2,
            "rss_bytes": 2**30,
            "throttle_reasons": "",
        }
        for tick in range(11)
    ]


def card_run(folder, **changes):
    throughputs = {
        "fp32": [1000, 1010, 990],
        "tf32": [1500, 1525, 1480],
        "fp16": [1900, 1960, 1850],
        "bf16": [2100, 2160, 2040],
    }
    peaks = {"fp32": 100, "tf32": 100, "fp16": 55, "bf16": 54}
    workers = {name: {"allocator_peak_bytes": peak * 2**26} for name, peak in peaks.items()}
    samples = {name: card_samples(99 - 5 * index, 300) for index, name in enumerate(throughputs)}
    return made_up_run(folder, throughputs, workers=workers, samples=samples, **changes)


@cache
def interpreter(framework):
    """The one that a run would use, made now if need be."""
    if framework == "torch":
        return sys.executable
    return cli("env", "create", framework, "--device", "cpu").stdout.strip().partition("=")[2]


def in_framework(framework, script, *arguments):
    """Runs a script of tests/frameworks in that framework's interpreter, and returns what it printed."""
    env = os.environ | {"PYTHONPATH": f"{ROOT}/harness:{ROOT}/workloads", "CUDA_VISIBLE_DEVICES": ""}
    command = [interpreter(framework), ROOT / "tests/frameworks" / script, *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def served(target, **options):
    """The rows of one brief comparison, by precision and variant."""
    options = {"rounds": 1, "seconds": 0.1, "device": "cpu"} | options
    found = rows(unreported("run", target, **options).summary)
    return {f"{row['precision']} {row['variant']}".strip(): row for row in found}
