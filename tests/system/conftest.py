import importlib.util
import shutil
import subprocess
from pathlib import Path

import pytest

from support import with_sleepy

CARD = Path(__file__).with_name("simulated_card")


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    """The stand-in driver, and under `nvml` its management library alone."""
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("nvidia_stand_in.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    shutil.copy(folder / "libnvidia-ml.so.1", folder / "libcuda.so.1")
    (folder / "nvml").mkdir()
    shutil.copy(folder / "libnvidia-ml.so.1", folder / "nvml")
    return folder


@pytest.fixture
def driver(libraries, tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return lambda faults="", **variables: with_sleepy(
        **{"LD_LIBRARY_PATH": libraries, "STAND_IN": faults, "SLEEPY_DIARY": tmp_path / "diary"} | variables
    )


@pytest.fixture(scope="session")
def runtime(libraries):
    site = Path(importlib.util.find_spec("torch").origin).parents[1]
    # The CUDA runtime's wheel lacks the compiler's own headers, which Triton has.
    headers = [f"-I{site}/nvidia/cu13/include", f"-I{site}/triton/backends/nvidia/include"]
    built = libraries / "simulated_runtime.so"
    command = ["cc", "-shared", "-fPIC", *headers, "-o", built, CARD / "cuda_runtime.c"]
    subprocess.run([*command, f"-L{libraries}", "-l:libcuda.so.1"], check=True)
    return built


@pytest.fixture
def card(libraries, runtime, tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    (tmp_path / "usage").mkdir()
    return lambda mebibytes=16_384: {
        "LD_LIBRARY_PATH": str(libraries),
        "PYTHONPATH": str(CARD),
        "SIMULATED_RUNTIME": str(runtime),
        "STAND_IN_USAGE": str(tmp_path / "usage"),
        "STAND_IN_MEMORY": str(mebibytes),
    }
