"""Lines in the formats of NVIDIA's TegraStats appendix, and a script that prints them."""

import os
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from ampbench.devices.nvidia import cards, tegra
from ampbench.protocols.collector import Missing

MIB = 2**20
ORIN = (
    "03-14-2026 10:20:30 RAM 2448/30593MB (lfb 6x4MB) SWAP 0/15296MB (cached 0MB) "
    "CPU [1%@729,0%@729,off,off] "
    "EMC_FREQ 4%@2133 GR3D_FREQ 63%@[1300,0] CV0@-256C cpu@47.5C gpu@43.25C tj@47.5C "
    "VDD_GPU_SOC 14200mW/9000mW VDD_CPU_CV 400mW/400mW VIN_SYS_5V0 3330mW/3330mW"
)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            ORIN,
            {
                "board_memory_bytes": 2448 * MIB,
                "memory_clock_mhz": 2133,
                "gpu_util": 63,
                "sm_clock_mhz": 1300,
                "temperature_c": 43.25,
                "power_w": 14.2,
                "power_rail": "VDD_GPU_SOC",
            },
        ),
        (
            "RAM 900/3956MB (lfb 5x2MB) IRAM 0/252kB(lfb 252kB) GR3D_FREQ 99%@921 GPU@39C "
            "POM_5V_IN 6100/5000 POM_5V_GPU 3050/2000",
            {
                "board_memory_bytes": 900 * MIB,
                "gpu_util": 99,
                "sm_clock_mhz": 921,
                "temperature_c": 39,
                "board_power_w": 6.1,
                "power_w": 3.05,
                "power_rail": "POM_5V_GPU",
            },
        ),
        ("EMC_FREQ 0% GR3D_FREQ 0% GPU@-256C VDD_IN 4500mW/4400mW", {"gpu_util": 0, "board_power_w": 4.5}),
        (
            "GR3D_FREQ 12%@[624] GPU 310/155",
            {"gpu_util": 12, "sm_clock_mhz": 624, "power_w": 0.31, "power_rail": "GPU"},
        ),
        (
            "EMC_FREQ @2750 GR3D_FREQ @[314,315,314] gpu@-5.5C",
            {"memory_clock_mhz": 2750, "sm_clock_mhz": 315, "temperature_c": -5.5},
        ),
        ("GR3D_FREQ 0%@[0,0]", {"gpu_util": 0, "sm_clock_mhz": None}),
        ("", {}),
    ],
)
def test_a_line_gives_what_it_holds_and_no_more(line, expected):
    found = tegra.parse(line)
    assert {name: value for name, value in found.items() if not isinstance(value, Missing)} == expected
    assert set(tegra.READINGS) <= set(found)


def sensors(script, monkeypatch):
    Path("tegrastats").write_text(f"#!/bin/sh\n{script}\n")
    Path("tegrastats").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    return closing(tegra.TegraSensors("GPU-0"))


def test_tegrastats_is_read_where_nvml_is_absent_and_then_ended(monkeypatch):
    before = psutil.Process().children()
    with sensors(f"while echo '{ORIN}'; do sleep 0.1; done", monkeypatch) as board:
        found = board.read(frozenset())
    assert (found["gpu_util"], found["power_w"]) == (63, 14.2)
    assert "device_memory_bytes" not in found and isinstance(found["tensor_util"], Missing)
    assert psutil.Process().children() == before


def test_a_silent_or_absent_tegrastats_is_no_reading(monkeypatch):
    with closing(tegra.TegraSensors("GPU-0")) as board:
        assert "not on the PATH" in board.read(frozenset())["gpu_util"].reason
    with sensors("exit 1", monkeypatch) as board:
        assert "prints nothing" in board.read(frozenset())["gpu_util"].reason


def test_the_release_and_the_boards_are_known(monkeypatch):
    monkeypatch.setattr(tegra, "RELEASE", Path("release"))
    assert tegra.release() is None
    Path("release").write_text("# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic, EABI: aarch64\n")
    assert tegra.release() == "R36.4.3"
    assert cards.identify("orin nano") == ("Jetson Orin Nano", (8, 7))
