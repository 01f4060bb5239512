"""Making, sharing and removing environments, with the real uv and a tiny local wheel."""

import json
import os
import subprocess
import sys
import tomllib
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.version import Version

from ampbench import Unsupported, plugins
from ampbench.devices.nvidia.cards import any_card
from ampbench.devices.selection import select_device
from ampbench.plan.planner import make_plan
from ampbench.protocols.framework import Wheels
from ampbench.runner import environments
from ampbench.runner.progress import Progress
from support import BRIEF, CARD, NAP, ROOT, cli, eventually, interpreter, request, with_sleepy

QUIET = Progress(quiet=True)


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """Wheels that install at once, into an empty cache."""
    monkeypatch.setenv("AMPBENCH_CACHE_DIR", str(tmp_path / "cache"))
    with zipfile.ZipFile("tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr(
            "tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    pythons = ("{}.{}".format(*sys.version_info),)
    return Wheels("cpu", ("tiny==1",), "1 kB", pythons, ("--no-index", "--find-links", str(tmp_path)))


def maker(wheels):
    code = (
        "from ampbench.runner import environments, progress; from ampbench.protocols.framework import Wheels;"
        f"print(environments.ensure('tiny', [{wheels!r}], (), progress.Progress(False)).python)"
    )
    return subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def test_an_environment_is_made_with_bytecode_listed_and_removed(tiny):
    made = environments.ensure("tiny", [tiny], (), QUIET)
    subprocess.run([made.python, "-c", "import tiny"], check=True)
    assert list(made.folder.glob("lib/*/site-packages/__pycache__/tiny.*.pyc"))
    assert [each["packages"] for each in json.loads(cli("env", "list", "--json").stdout)] == [["tiny==1"]]
    with made.held():
        assert "in use" in cli("env", "remove", "tiny", status=2).stderr
    assert "Choose from" in cli("env", "remove", "tinny", status=2).stderr
    cli("env", "remove", "tiny")
    assert not made.folder.exists()


def test_of_several_concurrent_makers_one_downloads(tiny):
    outputs = [process.communicate() for process in [maker(tiny) for _ in range(3)]]
    assert len({python for python, _ in outputs}) == 1
    assert sum("Downloading tiny==1 (cpu, about 1 kB)" in said for _, said in outputs) == 1


def test_a_killed_maker_leaves_nothing_in_use(tiny):
    os.mkfifo("never.txt")  # uv waits on it, with the environment half made
    stuck = replace(tiny, installer_flags=("--constraint", str(Path("never.txt").absolute())))
    process = maker(stuck)
    eventually(lambda: list(environments.cache_folder().glob(".*draft*/env/bin/python")))
    process.kill()
    process.communicate()
    assert environments.existing() == []
    assert environments.ensure("tiny", [tiny], (), QUIET).ready
    assert not list(environments.cache_folder().glob(".*draft*"))


def test_unreachable_wheels_give_way_to_the_next_and_the_last_failure_is_told(tiny):
    unreachable = replace(tiny, installer_flags=("--no-index",))
    with pytest.raises(environments.InstallError, match=r"uv: .*tiny"):
        environments.ensure("tiny", [unreachable], (), QUIET)
    assert environments.existing() == []
    assert environments.ensure("tiny", [unreachable, tiny], (), QUIET).ready


def test_a_failed_environment_costs_only_its_frameworks_cells(tmp_path):
    env = {"AMPBENCH_CACHE_DIR": str(tmp_path / "cache"), "UV_OFFLINE": "1", "UV_NO_CACHE": "1"}
    done = cli(
        "run", "cnn", "-f", "mxnet,torch", "-p", "fp32", *BRIEF, "--no-audit", "--json", env=env, status=1
    )
    mxnet, torch = json.loads(done.stdout)
    assert (mxnet["status"], torch["status"]) == ("failed", "ok")
    assert "uv:" in mxnet["reason"]


@pytest.mark.other_frameworks
def test_two_interpreters_are_an_axis_and_the_report_says_what_differs():
    other = Path(interpreter("mxnet")).parents[1]
    pythons = ["--python", f"sleepy={sys.executable}", "--python", f"sleepy={other}"]
    # The harness's own packages on PYTHONPATH must not reach the other interpreter.
    env = with_sleepy()
    env["PYTHONPATH"] += os.pathsep + str(Path(pytest.__file__).parents[1])
    rows = json.loads(cli(*NAP, *BRIEF, "-p", "bf16", *pythons, "--json", "--out", "run", env=env).stdout)
    assert [(row["environment"], row["status"]) for row in rows] == [("sleepy-1", "ok")] * 2 + [
        ("sleepy-2", "ok")
    ] * 2
    differences = Path("run/report.html").read_text().partition("What differs between the Sleepy")[2]
    assert "1.23.5" in differences.partition("package numpy")[2].partition("</tr>")[0]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--python", "torch"], "FRAMEWORK=PATH"),
        (["--python", "torch=/no/such/python"], "not an interpreter"),
        (["--python", "troch=python"], "Did you mean torch"),
        (["--python", f"jax={sys.executable}", "-f", "torch"], "leaves out"),
    ],
)
def test_a_wrong_python_is_refused(arguments, expected):
    assert expected in cli("run", *arguments, status=2).stderr


def test_a_python_in_the_working_folder_is_not_mistaken_for_the_one_on_the_path():
    Path("python").symlink_to(sys.executable)
    (named,) = make_plan(request("cnn", device="cpu", python="torch=./python")).interpreters.values()
    assert Path(named.path).expanduser() == Path.cwd() / "python"


@pytest.mark.other_frameworks
def test_an_interpreter_without_the_framework_says_so():
    done = cli("run", "cnn", "--python", f"torch={interpreter('mxnet')}", *BRIEF, status=1)
    assert "No module named 'torch'" in done.stdout.partition("Answer:")[2].splitlines()[0]


def card(capability, driver):
    return replace(CARD, facts={"compute capability": capability, "driver's CUDA": driver})


@pytest.mark.parametrize(
    ("framework", "capability", "driver", "kind"),
    [
        ("torch", "9.0", "13.2", "cuda13"),
        ("torch", "8.6", "12.4", "cuda12"),
        ("torch", "7.0", "13.0", "cuda12"),
        ("torch", "12.0", "13.0", "cuda13"),
        ("jax", "12.0", "13.0", "cuda13"),
        ("jax", "8.0", "12.2", "cuda12"),
        ("tensorflow", "8.9", "13.0", "cuda12"),
        ("mxnet", "8.9", "13.0", "cuda11"),
    ],
)
def test_wheels_suit_the_card_and_its_driver(framework, capability, driver, kind):
    assert {wheels.kind for wheels in plugins.frameworks[framework].wheels(card(capability, driver))} == {
        kind
    }


@pytest.mark.parametrize(
    ("framework", "capability", "driver", "reason"),
    [
        ("mxnet", "9.0", "13.0", "no PTX"),
        ("torch", "7.5", "11.4", "CUDA 11.4"),
        ("jax", "3.7", "12.0", "has 3.7"),
        ("torch", "10.0", "12.8", "need driver 580"),
        ("torch", "12.0", "12.9", "need driver 580"),
    ],
)
def test_no_wheels_are_fetched_where_none_would_run(framework, capability, driver, reason):
    with pytest.raises(Unsupported, match=reason):
        plugins.frameworks[framework].wheels(card(capability, driver))


def pins(framework, capability, driver):
    packages = plugins.frameworks[framework].wheels(card(capability, driver))[0].packages
    return dict(package.split("==") for package in packages)


@pytest.mark.parametrize("framework", ["tensorflow", "jax"])
@pytest.mark.parametrize("capability", ["6.0", "6.1", "7.0"])
def test_a_card_before_turing_gets_a_cudnn_with_code_for_it(framework, capability):
    assert Version(pins(framework, capability, "13.0")["nvidia-cudnn-cu12"]) < Version("9.11")


@pytest.mark.parametrize(
    ("capability", "driver", "nvrtc"), [("8.9", "12.4", "11.8."), ("8.6", "11.7", "11.7.")]
)
def test_mxnets_compiler_knows_the_card_and_is_no_newer_than_the_driver(capability, driver, nvrtc):
    assert pins("mxnet", capability, driver)["nvidia-cuda-nvrtc-cu11"].startswith(nvrtc)


def test_the_declared_versions_are_the_ones_installed():
    cpu, _ = select_device("cpu")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert project["dependency-groups"]["mxnet"] == list(plugins.frameworks["mxnet"].wheels(cpu)[0].packages)
    pinned = {*plugins.frameworks["torch"].wheels(cpu)[0].packages}
    pinned |= {package for name in ("hf", "timm") for package in plugins.workloads[name].packages["torch"]}
    assert pinned <= set((ROOT / "constraints.txt").read_text().split())


def test_offline_takes_the_environment_that_is_there_and_fetches_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("AMPBENCH_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("AMPBENCH_OFFLINE", "1")
    baked = tmp_path / "envs/jax-cuda13-0"
    (baked / "bin").mkdir(parents=True)
    (baked / "bin/python").touch()
    (baked / "ampbench.json").write_text('{"framework": "jax", "kind": "cuda13", "packages": ["jax"]}')
    ways = plugins.frameworks["jax"].wheels(card("8.0", "12.4"))
    assert environments.ensure("jax", ways, (), Progress(quiet=True)).folder == baked
    with pytest.raises(environments.InstallError, match="no environment has jax and extra"):
        environments.ensure("jax", ways, ["extra"], Progress(quiet=True))


@pytest.mark.parametrize("major", [12, 13])
def test_an_images_build_gets_gpu_wheels_with_no_gpu(major):
    kinds = [
        plugins.frameworks[name].wheels(any_card(major))[0].kind
        for name in ("torch", "jax", "tensorflow", "mxnet")
    ]
    assert kinds == [f"cuda{major}", f"cuda{major}", "cuda12", "cuda11"]
