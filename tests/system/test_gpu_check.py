"""A rehearsal of `make gpu-check`: on the simulated card, offline, with only a GPU machine's packages."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import ROOT
from system.installs import conda_forge, environment, output

pytestmark = pytest.mark.system
# A proxy at a closed port of this machine, in place of any network.
NO_NETWORK = dict.fromkeys(("http_proxy", "https_proxy"), "http://127.0.0.1:9") | {"no_proxy": ""}
TOOL = ROOT / "tools/gpu_check.py"
SMALLER = {"GPU_TEST_SIZE": "-b 4 --shape image_size=8,width=8", "GPU_TEST_TIMING": "--seconds 0.3"}


@pytest.fixture(scope="module")
def python():
    folder = conda_forge("python-3.12", "python=3.12")
    packages = Path(__file__).with_name("gpu_machine.txt")
    return environment(folder / "python" if folder else "3.12", "gpu-machine", "--exact", "-r", packages)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """As it would be carried over: the project's files, and the wheels."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("harness", "workloads", "tests", "tools", "benchmarks"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.egg-info", "stored"))
    for name in ("Makefile", "README.md", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, folder)
    output("make", "gpu-wheels", cwd=folder)
    return folder


def gpu_check(checkout, python, variables, *settings, out="out"):
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "MAKE"))}
    command = ["make", "gpu-check", f"PYTHON={python}", f"RESULTS={Path(out).absolute()}", *settings]
    env = clean | NO_NETWORK | variables | {"PIP_CONFIG_FILE": os.devnull}
    done = subprocess.run(command, cwd=checkout, env=env, capture_output=True, text=True)
    return done, dict(re.findall(r"^([\w-]+) \(\d+ s\): (.*)", done.stdout, re.MULTILINE))


def test_the_wheels_are_small_and_without_them_the_check_says_what_is_missing(checkout, python):
    assert 0 < sum(path.stat().st_size for path in (checkout / "gpu-wheels").iterdir()) < 50e6
    output("git", "check-ignore", "gpu-wheels/x.whl", cwd=ROOT)
    done, outcomes = gpu_check(checkout, python, {}, "WHEELS=nowhere")
    assert done.returncode and not outcomes
    assert "cattrs" in done.stderr and "Run make gpu-wheels" in done.stderr


def test_every_part_passes_or_says_why_it_was_skipped(checkout, python, card):
    arguments = "ARGS=-b 2 --shape image_size=32 --rounds 1 --seconds 0.3 -p fp16"
    variables = card() | SMALLER | {"SIMULATE_EVERYWHERE": "1", "OMP_NUM_THREADS": "1"}
    names = re.search(
        r"Any of (.*)\. Default", " ".join(output(python, TOOL, "-h").split()).replace("- ", "-")
    )
    apart = ["basics", "serving"]  # the parts are independent, so two halves can run at once
    halves = {"out": [name for name in names[1].split(", ") if name not in apart], "more": apart}

    def check(out):
        return gpu_check(checkout, python, variables, arguments, f"PARTS={' '.join(halves[out])}", out=out)

    outcomes = {}
    with ThreadPoolExecutor() as pool:
        for done, found in pool.map(check, halves):
            assert done.returncode == 0, done.stdout + done.stderr
            outcomes |= found
    assert next(iter(outcomes)) == "run" and "PyTorch 2.11.0" in Path("out/run/report.html").read_text()
    skipped = {name: outcome for name, outcome in outcomes.items() if not outcome.startswith("passed")}
    assert skipped.pop("explain") == "skipped: The profiler sees no kernels."
    assert skipped.pop("forecast") == "skipped: PyTorch cannot use cuDNN."
    assert list(skipped) == ["h100-published", "h100-tuned", "h100-matmul"]
    assert all("These targets are for an H100" in outcome for outcome in skipped.values())
    assert "There is no ONNX Runtime for the GPU." in outcomes["serving"]
    assert "cattrs" not in output(python, "-m", "pip", "list")


def test_a_part_that_fails_or_runs_too_long_does_not_stop_the_next(checkout, python, card):
    done, outcomes = gpu_check(checkout, python, card(), "PARTS=h100-matmul run", "ARGS=no-such-workload")
    assert done.returncode and "Unknown workload" in done.stdout
    assert [outcome.split()[0] for outcome in outcomes.values()] == ["FAILED", "skipped:"]
    shutil.rmtree("out")
    done, outcomes = gpu_check(checkout, python, card(), "PARTS=run basics --seconds 1")
    assert list(outcomes.values()) == ["FAILED: it was stopped after 1 s"] * 2
