import shutil
import subprocess
from pathlib import Path

import pytest

from support import with_sleepy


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
