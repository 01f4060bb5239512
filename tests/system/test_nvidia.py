"""The NVIDIA code, through the real nvidia-ml-py, against compiled stand-ins for the driver's libraries."""

import json
import os
from pathlib import Path

import pytest

import ampbench
from support import NAP, by_precision, cli, interpreter

pytestmark = pytest.mark.system
GIB = 2**30
T4, A100 = "GPU-11111111-1111-1111-1111-111111111111", "GPU-22222222-2222-2222-2222-222222222222"
ONE_CELL = [*NAP, "-p", "fp32", "--rounds", 1, "--json", "--out", "run"]


def cards(env):
    devices = json.loads(cli("list", "--json", env=env).stdout)["devices"]
    return {device["id"]: device for device in devices if device["id"] != "cpu"}


def test_cards_are_numbered_as_cuda_numbers_them(driver):
    found = cards(driver())
    assert (found["cuda:0"]["uuid"], found["cuda:1"]["uuid"]) == (A100, T4)
    assert {"tf32", "bf16"} <= set(found["cuda:0"]["formats"])
    assert found["cuda:1"]["formats"] == ["fp64", "fp32", "fp16"]
    assert [card["uuid"] for card in cards(driver(CUDA_VISIBLE_DEVICES="1")).values()] == [T4]
    assert cards(driver("mig"))["cuda:0"]["uuid"].startswith("MIG-3333")


def test_the_best_card_is_chosen_and_its_own_sensors_are_read(driver):
    row = by_precision(cli(*ONE_CELL, env=driver()))["fp32"]
    assert (row["device"], row["schedule"], row["gpu_util"]) == ("cuda:0", "alone", 87)
    assert row["power_w"] == pytest.approx(250, rel=0.05)
    assert row["energy_j_per_sample"] == pytest.approx(row["power_w"] / row["throughput"])
    assert (row["sm_clock_mhz"], row["memory_clock_mhz"], row["temperature_c"]) == (1410, 1215, 64)
    assert {cause["id"]: cause["confirmed"] for cause in row["causes"]} == {
        "throttled": False,
        "contended": False,
    }
    assert (row["throttle_reasons"], row["tensor_util"]) == ("power cap", 42)
    assert (row["peak_memory_bytes"], row["memory_meter"]) == (2 * GIB, "process on device")
    assert (row["device_memory_bytes"], row["missing"]) == (5 * GIB, {})
    run = ampbench.load("run")
    assert run.workers["settings"][0] == {"visible": A100}
    assert run.telemetry["elapsed"].max() >= 5
    assert Path("run/plots/gpu-utilisation.png").is_file()


def test_each_query_fails_alone_on_the_second_card(driver):
    rows = by_precision(cli(*ONE_CELL, "-p", "bf16", "--device", "cuda:1", env=driver("unsupported")))
    row = rows["fp32"]
    assert (row["gpu_util"], row["temperature_c"]) == (None, None)
    assert "Hopper" in row["missing"]["tensor_util"]
    assert "Not Supported" in row["missing"]["gpu_util"]
    assert "GPU is lost" in row["missing"]["temperature_c"]
    assert (row["power_w"], row["device_memory_bytes"], row["sm_clock_mhz"]) == (54, 6 * GIB, 1410)
    assert rows["bf16"]["reason"] == "bf16 needs compute capability 8.0; Stand-in T4 has 7.5."


@pytest.mark.parametrize(("fault", "reason"), [("hidden-pids", "process id"), ("zero-bytes", "no memory")])
def test_hidden_processes_are_unknown_and_not_zero(driver, fault, reason):
    row = by_precision(cli(*ONE_CELL, env=driver(fault)))["fp32"]
    assert row["process_device_memory_bytes"] is None
    assert reason in row["missing"]["process_device_memory_bytes"]
    assert (row["peak_memory_bytes"], row["memory_meter"]) == (5 * GIB, "whole device")


def test_a_card_without_nvml_is_still_timed(driver):
    row = by_precision(cli(*ONE_CELL, env=driver("no-nvml")))["fp32"]
    assert (row["device"], row["status"], row["peak_memory_bytes"]) == ("cuda:0", "ok", None)
    assert "Driver Not Loaded" in row["missing"]["gpu_util"]


@pytest.mark.parametrize(
    ("faults", "variables", "arguments", "expected"),
    [
        ("", {}, ["--device", "cuda:2"], "cuda:0 (Stand-in A100), cuda:1 (Stand-in T4)"),
        ("", {"CUDA_VISIBLE_DEVICES": ""}, ["--device", "cuda"], "CUDA_VISIBLE_DEVICES=''"),
        ("mismatch", {}, ["--device", "cuda"], "(error 803), although NVML lists Stand-in T4, Stand-in A100"),
        ("crash", {}, ["--device", "cuda"], "crashed"),
        ("", {}, ["--seconds", "1"], "at least 5"),
    ],
)
def test_an_unusable_choice_is_refused_with_its_cause(driver, faults, variables, arguments, expected):
    assert expected in cli(*NAP, *arguments, env=driver(faults, **variables), status=2).stderr


def test_an_integrated_and_a_discrete_card_run_at_once_each_with_its_own_sensors(driver):
    line = "RAM 2048/7620MB GR3D_FREQ 63%@[624] VDD_GPU_SOC 5000mW/4000mW"
    Path("tegrastats").write_text(f"#!/bin/sh\nwhile echo '{line}'; do sleep 0.2; done\n")
    Path("tegrastats").chmod(0o755)
    env = driver("integrated hidden-pids", PATH=f"{Path.cwd()}:{os.environ['PATH']}")
    done = cli(*ONE_CELL, "--device", "cuda:0,cuda:1", "--concurrent", env=env)
    discrete, integrated, both = json.loads(done.stdout)
    assert (discrete["gpu_util"], discrete["memory_meter"]) == (87, "whole device")
    assert (integrated["gpu_util"], integrated["power_w"], integrated["device_memory_bytes"]) == (63, 5, None)
    assert (integrated["peak_memory_bytes"], integrated["memory_meter"]) == (
        2 * GIB,
        "whole board, shared with the host",
    )
    assert both["power_w"] == pytest.approx(255, rel=0.05)
    assert [each["visible"] for each in ampbench.load("run").workers["settings"][:2]] == [A100, T4]
    assert "cannot time copies" in done.stderr
    assert "shared with the host" in cli("doctor", "-f", "sleepy", env=env).stdout
    cells = json.loads(cli("run", "-f", "jax", "--device", "cuda:1", "--dry-run", "--json", env=env).stdout)
    assert "its maker's build" in cells[0]["unsupported"]


def test_ranks_get_a_card_each(driver):
    cell = json.loads(cli("run", "--ranks", 2, "--dry-run", "--json", env=driver()).stdout)[0]
    assert cell["devices"] == ["cuda:0", "cuda:1"]
    assert "has cuda:0, cuda:1" in cli("run", "--ranks", 4, env=driver(), status=2).stderr


@pytest.mark.parametrize("framework", ["torch", "tensorflow", "mxnet", "jax"])
def test_no_framework_falls_back_to_the_cpu_under_a_cards_name(driver, framework):
    python = f"{framework}={interpreter(framework)}"
    rows = by_precision(
        cli("run", "cnn", "--python", python, "-p", "fp32", "--rounds", 1, "--json", env=driver(), status=1)
    )
    assert (rows["fp32"]["device"], rows["fp32"]["throughput"]) == ("cuda:0", None)
