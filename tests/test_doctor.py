import json
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest

import ampbench
from ampbench.devices import host, selection
from ampbench.devices.nvidia import NvidiaVendor, cards, compatibility, driver, fatbin
from ampbench.devices.nvidia.fatbin import Target
from ampbench.protocols.device import Build, CudaBuild, Discovery
from ampbench.protocols.finding import Finding
from ampbench.runner.diagnosis import explain_failure
from support import OTHER_FRAMEWORKS, cli, interpreter, with_sleepy


def card(capability):
    return cards.describe_card("cuda:0", "card", capability, 0, None, {})


@pytest.mark.parametrize("framework", ["torch", *OTHER_FRAMEWORKS])
def test_each_framework_runs_real_operators(framework):
    found = json.loads(cli("doctor", "--python", f"{framework}={interpreter(framework)}", "--json").stdout)
    kernels = next(each["message"] for each in found if each["id"] == "kernels")
    assert "fp32" in kernels
    assert "fp16" in kernels or (
        framework == "mxnet" and "precision-unsupported" in {each["id"] for each in found}
    )


@pytest.mark.other_frameworks
def test_a_cpu_build_is_an_error_only_for_a_card_and_the_remedy_fits_the_card():
    python = {"mxnet": interpreter("mxnet")}
    ampere, hopper = (
        {each.id: each for each in ampbench.doctor(python=python, gpu=name)} for name in ("RTX 3090", "H100")
    )
    assert "mxnet-cu117" in ampere["cpu-only-build"].remedy
    assert "mxnet-cu117" not in hopper["cpu-only-build"].remedy
    assert "unsupported-architecture" in hopper


def test_a_framework_that_crashes_on_import_is_reported():
    Path("jax").mkdir()
    Path("jax/__init__.py").write_text("import os; os.abort()")
    Path("flax.py").write_text("import jax")
    done = cli("doctor", "--python", f"jax={sys.executable}", env={"PYTHONPATH": str(Path.cwd())}, status=1)
    assert "Error: " in done.stdout and "import" in done.stdout and "SIGABRT" in done.stdout


@pytest.mark.parametrize(("fault", "expected"), [("hang", "kernel-failed"), ("wrong", "wrong-result")])
def test_a_trial_that_hangs_or_miscounts_is_an_error(fault, expected):
    done = cli(
        "doctor", "-f", "sleepy", "--timeout", 1, "--json", env=with_sleepy(SLEEPY_LAB=fault), status=1
    )
    (error,) = (each for each in json.loads(done.stdout) if each["severity"] == "error")
    assert error["id"] == expected and "fp16" in error["message"]


@pytest.mark.parametrize(
    ("typed", "capability"),
    [
        ("RTX 3090", (8, 6)),
        ("NVIDIA GeForce RTX3090Ti", (8, 6)),
        ("3090", (8, 6)),
        ("Quadro 4000", (2, 0)),
        ("quadro rtx 4000", (7, 5)),
        ("RTX A4000", (8, 6)),
        ("NVIDIA RTX 4000 Ada Generation", (8, 9)),
        ("Tesla V100-SXM2-16GB", (7, 0)),
        ("NVIDIA H100 80GB HBM3", (9, 0)),
        ("A10G", (8, 6)),
        ("RTX 2050", (8, 6)),
        ("sm_120", (12, 0)),
        ("8.9", (8, 9)),
    ],
)
def test_cards_are_known_by_the_names_that_people_type(typed, capability):
    assert cards.identify(typed)[1] == capability


def test_every_listed_name_means_itself():
    assert {name: cards.identify(name)[0] for name in cards.CAPABILITIES} == {
        name: name for name in cards.CAPABILITIES
    }


@pytest.mark.parametrize(
    ("typed", "message"),
    [("RTX 4000", "different generations"), ("RTX 3091", "nearest names: RTX 30"), ("", "Unknown")],
)
def test_an_unclear_name_is_not_guessed(typed, message):
    with pytest.raises(ampbench.UsageError, match=message):
        cards.identify(typed)


@pytest.mark.parametrize(
    ("target", "capability", "runs"),
    [
        (Target((8, 0)), (8, 9), True),
        (Target((8, 6)), (8, 0), False),
        (Target((8, 6)), (9, 0), False),
        (Target((8, 6), ptx=True), (12, 0), True),
        (Target((9, 0), ptx=True), (8, 9), False),
        (Target((9, 0), ptx=True, exact=True), (10, 0), False),
    ],
)
def test_cubin_and_ptx_rules(target, capability, runs):
    assert compatibility.runs_on(target, capability) is runs


@pytest.mark.parametrize(
    ("toolkit", "facts", "capability", "expected"),
    [
        ("12.8", {"driver": "525.60.13"}, (8, 0), ["architecture", "driver-new-enough"]),
        ("12.8", {"driver": "520.61.05"}, (8, 0), ["architecture", "driver-too-old"]),
        (
            "11.2",
            {"driver": "450.51.05", "driver's CUDA": "11.0"},
            (8, 0),
            ["architecture", "driver-too-old"],
        ),
        (
            "13.0",
            {"driver": "535.54.03", "driver's CUDA": "13.0"},
            (8, 0),
            ["architecture", "driver-new-enough"],
        ),
        ("10.2", {"driver": "430.26"}, (8, 0), ["architecture", "driver-too-old"]),
        ("12.8", {"driver": "570.26"}, (9, 0), ["compiled-at-load", "driver-new-enough"]),
        ("12.8", {"driver": "550.54.14"}, (9, 0), ["compiled-at-load", "driver-too-old"]),
        ("12.8", {"driver": "390.157"}, (7, 5), ["unsupported-architecture"]),
    ],
)
def test_drivers_against_toolkits(monkeypatch, toolkit, facts, capability, expected):
    monkeypatch.setattr(
        fatbin, "compiled_targets", lambda _: frozenset({Target((8, 0)), Target((8, 0), ptx=True)})
    )
    found = compatibility.judge("X", CudaBuild(toolkit, Path("library")), card(capability), facts)
    assert [each.id for each in found] == expected


def test_a_build_that_cannot_be_read_is_not_said_to_work():
    Path("library").write_bytes(b"\x7fELF cut short")
    found = compatibility.judge("X", CudaBuild("11.2", Path("library")), card((8, 6)), {})
    assert found[0].id == "architecture-unknown"


def test_the_targets_read_from_pytorchs_library_are_those_that_it_reports():
    import torch

    read = fatbin.compiled_targets(Path(torch.__file__).parent / "lib/libtorch_cuda.so")
    names = {"{}_{}{}".format("compute" if each.ptx else "sm", *each.capability) for each in read}
    assert names == set(torch._C._cuda_getArchFlags().split() if torch.version.cuda else ())


@pytest.mark.parametrize(
    ("capability", "expected"), [((7, 0), "unsupported-architecture"), ((8, 9), "architecture")]
)
def test_the_cudnn_beside_a_framework_must_have_code_for_the_card_too(capability, expected):
    """JAX itself suits both cards. PyTorch's wheel brings a real cuDNN that starts at 7.5."""
    cudnn = next(Path(sysconfig.get_path("purelib")).glob("nvidia/cudnn"), None)
    if not cudnn or not any(cudnn.parents[1].glob("nvidia_cudnn_cu13-*")):
        pytest.skip("This PyTorch came without cuDNN for CUDA 13.")
    build = Build("jax", "JAX", cudnn.parents[1] / "jax", {}, CudaBuild("12", compiles_from=(5, 2)))
    first = NvidiaVendor().judge(build, card(capability), {})[0]
    assert first.id == expected
    assert ("cuDNN" in first.message) == (first.severity == "error")


def test_the_open_modules_builder_stays_out_of_its_version(monkeypatch):
    Path("version").write_text(
        "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build  "
        "(me@box)  Sun Jul 27\n"
        "GCC version:  gcc version 12.2.0\n"
    )
    monkeypatch.setattr(driver, "KERNEL_MODULE", Path("version"))
    assert driver.kernel_module_version() == "580.65.06"


@pytest.mark.parametrize(("free", "expected"), [(2**26, "small-shared-memory"), (2**33, "shared-memory")])
def test_shared_memory(monkeypatch, free, expected):
    monkeypatch.setattr(host.shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    assert expected in {each.id for each in host.host_findings()}


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("CUDA error: no kernel image is available for execution on the device", "unsupported-architecture"),
        ("the provided PTX was compiled with an unsupported toolchain", "driver-too-old"),
        ("system has unsupported display driver / cuda driver combination", "driver-library-mismatch"),
        ("CUDA-capable device(s) is/are busy or unavailable", "gpu-busy"),
        ("DataLoader worker (pid 7) is killed by signal: Bus error.", "small-shared-memory"),
        ("TypeError: forward() takes 2 positional arguments", None),
    ],
)
def test_errors_are_recognised(error, expected):
    assert getattr(explain_failure(error, "cuda", ()), "id", None) == expected


@pytest.mark.parametrize(("severity", "unasked"), [("warning", "Cause."), ("error", "Cause. Remedy.")])
def test_an_absent_card_gets_its_remedy_once_if_it_is_asked_for_or_faulty(monkeypatch, severity, unasked):
    absent = Discovery(reason="No card. Cause.", findings=(Finding("x", severity, "Cause.", "Remedy."),))
    monkeypatch.setattr(NvidiaVendor, "discover", lambda _: absent)
    assert selection.select_device("auto")[1] == unasked
    with pytest.raises(ampbench.UsageError, match=r"no device cuda\. No card\. Cause\. Remedy\. Choose from"):
        selection.select_device("cuda")
