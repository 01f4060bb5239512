"""An option, a number format and a study are each added by one new file or folder, with no edit elsewhere."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ampbench.store.manifest import read_manifest
from support import BRIEF, NAP, ROOT, cli, with_sleepy

ADDITIONS = ROOT / "tests/additions"


@pytest.fixture
def copy(tmp_path):
    """The variables with which a command uses the copy of the package under `ampbench`."""
    shutil.copytree(ROOT / "harness/ampbench", tmp_path / "copy/ampbench")
    return {"PYTHONPATH": f"{tmp_path}/copy:{with_sleepy()['PYTHONPATH']}"}


def test_an_option_reaches_flags_python_suites_and_the_repeat_command(copy):
    shutil.copy(ADDITIONS / "seed_option.py", "copy/ampbench/options/declared")
    assert "--seed N" in cli("sweep", "--help", env=copy).stdout
    assert "from 0 to 1,000" in cli(*NAP, "--seed", 1001, env=copy, status=2).stderr
    cli(*NAP, "-p", "fp32", *BRIEF, "--seed", 7, "--out", "flag", env=copy)
    assert "--seed 7" in read_manifest(Path("flag")).command
    Path("s.toml").write_text("seed = 8\nworkload = 'nap'\nrounds = 1\nseconds = 0.02\nno_audit = true")
    code = (
        "import ampbench, inspect; assert 'seed' in inspect.signature(ampbench.check).parameters; "
        "ampbench.run(suite='s.toml', precision='fp32', device='cpu', out='suite')"
    )
    subprocess.run([sys.executable, "-c", code], env=os.environ | copy, check=True)
    assert [read_manifest(Path(name)).plan.seed for name in ("flag", "suite")] == [7, 8]


def test_a_study_gets_a_command_columns_and_its_part_of_the_page(copy):
    shutil.copytree(ADDITIONS / "loops", "copy/ampbench/studies/loops")
    done = cli("loops", "sleep 2", "true", "false", "--goal", 1, "--json", "--out", "run", env=copy, status=1)
    rows = json.loads(done.stdout)
    assert [row["reaches_goal"] for row in rows] == [False, True, False]
    assert rows[1]["speedup"] == pytest.approx(rows[1]["throughput"] / rows[0]["throughput"])
    assert (rows[2]["throughput"], rows[2]["reason"]) == (None, "The command exited with status 1.")
    assert ">reached</td>" in Path("run/report.html").read_text()
    assert "a command that this ampbench does not have" in cli("report", "run", status=2).stderr


def test_an_inference_engine_brings_a_format_and_is_paired_with_pytorchs_fp32():
    env = {"PYTHONPATH": os.pathsep.join([str(ADDITIONS / "engine"), os.environ.get("PYTHONPATH", "")])}
    cli("run", "cnn", "-f", "engine", *BRIEF, "--out", "run", env=env)
    baseline, single, half = json.loads(cli("report", "run", "--json").stdout)  # which needs no plugin
    assert [(row["environment"], row["mode"], row["role"]) for row in (baseline, single, half)] == [
        ("torch", "infer", "baseline"),
        *[("engine", "infer", "candidate")] * 2,
    ]
    assert half["speedup"] == pytest.approx(half["throughput"] / baseline["throughput"])
    assert (half["precision"], half["low_precision_share"], half["numerics"]) == ("binary16", 1, "ok")
    assert single["output_error"] == 0 < half["output_error"] and half["headroom"] > 1
    planned = json.loads(
        cli("run", "cnn", "-f", "engine", "--mode", "train", "--dry-run", "--json", env=env).stdout
    )
    assert planned[-1]["unsupported"] == "Engine has no train mode."
