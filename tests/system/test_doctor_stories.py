"""`doctor` against the stand-in driver, with MXNet builds whose libraries have the real ones' tables."""

import json
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import ampbench
from ampbench.devices.nvidia import driver as nvidia_driver
from support import by_precision, cli

pytestmark = pytest.mark.system
# As read from the 1.9.1 wheels.
CUBINS = {"cu101": (30, 50, 60, 70, 75), "cu112": (50, 60, 70, 80, 86)}
IMPORT = """
import ctypes
ctypes.CDLL("libcuda.so.1")
raise OSError("libcudnn.so.8: cannot open shared object file: No such file or directory")
"""


def mxnet(build):
    """Installs it in a folder for PYTHONPATH. Like the real one, it needs libcuda and cuDNN to import."""
    site = Path(build).absolute()
    (site / "mxnet").mkdir(parents=True)
    (site / "mxnet/__init__.py").write_text(IMPORT)
    (site / f"mxnet_{build}-1.9.1.dist-info").mkdir()
    (site / f"mxnet_{build}-1.9.1.dist-info/METADATA").write_text(f"Name: mxnet_{build}\nVersion: 1.9.1\n")
    entries = b"".join(
        struct.pack("<HHIQ12xI32x", 2, 0x101, 64, 8, each) + bytes(8) for each in CUBINS[build]
    )
    fatbin = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries
    source = f'__attribute__((section(".nv_fatbin"))) const char code[] = {{{",".join(map(str, fatbin))}}};'
    subprocess.run(
        ["cc", "-shared", "-w", "-xc", "-", "-o", site / "mxnet/libmxnet.so"],
        input=source.encode(),
        check=True,
    )
    return site


def findings(*arguments, env, status):
    done = cli("doctor", "--json", *arguments, env=env, status=status)
    found = json.loads(done.stdout)
    assert all(set(each) == {"id", "severity", "message", "remedy"} and each["remedy"] for each in found)
    return {each["id"]: each for each in found}


def examined(build, env, *arguments, status=1):
    python = f"mxnet={sys.executable}"
    return findings(
        "--python", python, *arguments, env=env | {"PYTHONPATH": str(mxnet(build))}, status=status
    )


def test_a_container_without_gpus_is_not_told_to_update_its_driver(driver, libraries):
    env = driver(LD_LIBRARY_PATH=libraries / "nvml", STAND_IN_DRIVER="430.26", STAND_IN_CARD="7.0 Tesla V100")
    found = examined("cu101", env)
    assert "--gpus all" in found["no-gpu-in-container"]["remedy"]
    assert "Driver 430.26 is new enough for MXNet 1.9.1 (CUDA 10.1)" in found["driver-new-enough"]["message"]
    assert not {"driver-too-old", "no-driver"} & found.keys()

    refusal = cli("run", "cnn", "--device", "cuda", env=env, status=2).stderr
    assert "--gpus all" in refusal and "no-gpu-in-container" not in refusal
    command = "echo CUDA driver version is insufficient for CUDA runtime version; false"
    (row,) = json.loads(cli("watch", command, "--json", env=env, status=1).stdout)
    assert row["finding"] == found["no-gpu-in-container"]
    env |= {"PYTHONPATH": str(Path("cu101").absolute())}
    done = cli("run", "cnn", "--python", f"mxnet={sys.executable}", "-p", "fp32", "--json", env=env, status=1)
    assert by_precision(done)["fp32"]["finding"] == found["no-gpu-in-container"]


def test_the_same_container_with_only_proc_to_go_by(monkeypatch):
    Path("version").write_text(
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  430.26  Tue Jun  4 17:40:52 CDT 2019\n"
    )
    monkeypatch.setattr(nvidia_driver, "KERNEL_MODULE", Path("version"))
    monkeypatch.setenv("PYTHONPATH", str(mxnet("cu101")))
    found = {each.id for each in ampbench.doctor(python={"mxnet": sys.executable})}
    assert {"no-gpu-in-container", "driver-new-enough"} <= found
    assert "driver-too-old" not in found


def test_a_driver_that_really_is_too_old(driver):
    found = examined("cu101", driver(STAND_IN_DRIVER="410.48 10000", STAND_IN_CARD="7.0 Tesla V100"))
    assert "needs driver 418.39" in found["driver-too-old"]["message"]
    assert "no-gpu-in-container" not in found


def test_minor_version_compatibility_raises_no_alarm(driver):
    found = examined("cu112", driver(STAND_IN_DRIVER="450.80.02 11000", STAND_IN_CARD="8.0 A100"))
    assert "minor-version" in found["driver-new-enough"]["message"]
    assert [
        each["id"] for each in found.values() if each["severity"] != "ok" and "memory" not in each["id"]
    ] == ["import-failed"]
    assert "Install libcudnn.so.8" in found["import-failed"]["remedy"]


def test_a_card_that_is_yet_to_be_bought():
    found = examined("cu112", {}, "--gpu", "RTX 3090", status=0)
    assert "runs on the RTX 3090 (compute capability 8.6)" in found["architecture"]["message"]
    assert "no-driver" not in found
    refusal = examined("cu101", {}, "--gpu", "GeForce rtx3090")["unsupported-architecture"]
    assert "no PTX" in refusal["message"]
    assert "CUDA 11.1 or later" in refusal["remedy"] and "mxnet-cu117" in refusal["remedy"]


@pytest.mark.parametrize("faults", ["", "unsupported"])
def test_a_quadro_4000_is_past_help(driver, faults):
    found = examined("cu101", driver(faults, STAND_IN_DRIVER="390.157 9010", STAND_IN_CARD="2.0 Quadro 4000"))
    refusal = found["unsupported-architecture"]
    assert "compute capability 2.0" in refusal["message"] and "probably on the CPU" in refusal["message"]
    assert "another card" in refusal["remedy"]
    assert "driver-too-old" not in found


def test_a_quadro_rtx_4000_is_another_card(driver):
    found = examined("cu101", driver(STAND_IN_CARD="7.5 Quadro RTX 4000"))
    assert "architecture" in found
    assert not {"unsupported-architecture", "no-tensor-cores", "gpu-busy"} & found.keys()


@pytest.mark.parametrize(
    ("faults", "variables", "expected", "status"),
    [
        ("mismatch", {}, "driver-library-mismatch", 1),
        ("stale-nvml", {}, "driver-library-mismatch", 0),
        ("crash", {}, "driver-failed", 1),
        ("", {"STAND_IN_CARD": "7.5 NVIDIA GeForce GTX 1660 Ti"}, "no-tensor-cores", 0),
        ("", {"CUDA_VISIBLE_DEVICES": ""}, "gpu-hidden", 0),
        ("", {}, "gpu-busy", 0),
    ],
)
def test_faults_of_the_machine_are_named_and_nothing_is_installed(
    driver, faults, variables, expected, status
):
    env = driver(faults, AMPBENCH_CACHE_DIR="cache", **variables)
    found = findings("-f", "mxnet", env=env, status=status)
    assert {expected, "not-installed"} <= found.keys()
    assert not Path("cache").exists()


def test_a_run_gives_the_doctors_finding(driver):
    env = driver(STAND_IN_CARD="6.1 GeForce GTX 1080")
    expected = findings("-f", "torch", env=env, status=1)
    (fault,) = (each for each in expected.values() if each["severity"] == "error")
    assert fault["id"] in ("unsupported-architecture", "cpu-only-build")  # by which PyTorch is installed
    done = cli("run", "cnn", "-p", "fp32", "--json", env=env, status=1)
    assert by_precision(done)["fp32"]["finding"] == fault
    assert fault["remedy"] in done.stderr
