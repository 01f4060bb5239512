"""The example device, installed as a vendor's package would be, and runs on several devices through it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import ampbench
from support import ROOT, by_precision, cli, installed

EXAMPLE = ROOT / "examples/device_plugin"
BRIEF = ["--rounds", 2, "--seconds", 0.2, "--json", "--out", "run"]
FAULTY = """
from dataclasses import replace
from ampbench.protocols.device import Binding, Discovery
from ampbench_cores import CoreSensors, CoreVendor

class Milliwatts(CoreSensors):
    def read(self, pids):
        return {"power_w": 250_000}

class Sloppy(CoreVendor):
    def discover(self):
        changes = {"emulated": False, "variables": {}, "memory_bytes": 16}
        return Discovery(tuple(replace(each, **changes) for each in super().discover().devices))

    def sensors(self, device):
        return Milliwatts(0)

class Crashing:
    def discover(self):
        raise OSError("no driver")

class Everywhere(CoreVendor):
    def discover(self):
        bindings = dict.fromkeys(("torch", "tensorflow", "mxnet", "jax"), Binding("cpu"))
        changes = {"kind": "every", "bindings": bindings, "memory_bytes": 2**29}
        return Discovery(tuple(replace(each, id=f"every:{n}", **changes)
                               for n, each in enumerate(super().discover().devices)))
"""


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    return installed(EXAMPLE, tmp_path_factory.mktemp("plugin"))


def with_vendor(env, kind, name):
    Path("faulty-0.dist-info").mkdir()
    Path("faulty-0.dist-info/METADATA").write_text("Name: faulty\nVersion: 0\n")
    Path("faulty-0.dist-info/entry_points.txt").write_text(f"[ampbench.devices]\n{kind} = faulty:{name}\n")
    Path("faulty.py").write_text(FAULTY)
    return {"PYTHONPATH": f"{Path.cwd()}{os.pathsep}{env['PYTHONPATH']}"}


def conformance(file, env, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", file, *arguments]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True).stdout


def test_the_example_passes_the_conformance_test(env):
    Path("test_cores.py").write_text((EXAMPLE / "test_conformance.py").read_text())
    assert conformance("test_cores.py", env).splitlines()[-1].startswith("8 passed")


def test_a_sloppy_plugin_fails_it(env):
    Path("test_sloppy.py").write_text(
        (EXAMPLE / "test_conformance.py").read_text().replace('"core"', '"sloppy"')
    )
    said = conformance(
        "test_sloppy.py", with_vendor(env, "sloppy", "Sloppy"), "-k", "not trains and not claimed"
    )
    for fault in (
        "Ids are KIND:0",
        "must say that it is emulated",
        "tell the devices apart",
        "power_w reads 250000",
    ):
        assert any(fault in line for line in said.splitlines() if line.startswith("E "))


def test_it_appears_in_list_and_doctor_and_is_not_chosen_unasked(env):
    devices = {each["id"]: each for each in json.loads(cli("list", "--json", env=env).stdout)["devices"]}
    assert devices["core:1"]["formats"] == ["fp32", "bf16"]
    messages = [
        each["message"] for each in json.loads(cli("doctor", "-f", "torch", "--json", env=env).stdout)
    ]
    assert "core:0, One CPU core: fp32, bf16." in messages
    assert any("convolution on core:1 (One CPU core) in fp32" in message for message in messages)
    assert {cell["device"] for cell in json.loads(cli("run", "--dry-run", "--json", env=env).stdout)} == {
        "cpu"
    }


def test_a_plugin_that_crashes_costs_only_its_own_devices(env):
    env = with_vendor(env, "mlu", "Crashing")
    assert "core:0" in (listed := cli("list", env=env).stdout) and "no driver" in listed
    cli("run", "--dry-run", env=env)
    assert "no driver" in cli("run", "--device", "mlu", env=env, status=2).stderr


def test_what_the_device_lacks_is_unsupported(env):
    cells = json.loads(
        cli(
            "run", "cnn", "--device", "core", "-f", "torch,jax", "-p", "fp16", "--dry-run", "--json", env=env
        ).stdout
    )
    assert [cell["unsupported"] for cell in cells] == [
        None,
        "This example leaves fp16 out.",
        *["JAX cannot use One CPU core."] * 2,
    ]
    assert (
        "needs one device for each rank"
        in cli("run", "--device", "core:1", "--ranks", 2, env=env, status=2).stderr
    )


def test_two_devices_run_in_turn_and_at_once(env):
    done = cli("run", "cnn", "--device", "core:0, 1", "--concurrent", *BRIEF, env=env)
    rows = {(row["device"], row["precision"]): row for row in json.loads(done.stdout)}
    first, second, both = (rows[device, "bf16"] for device in ("core:0", "core:1", "core:0,core:1"))
    assert (first["numerics"], first["device_speedup"], first["gpu_util"] > 0) == ("ok", None, True)
    assert "no power meter" in first["missing"]["power_w"]
    assert second["device_speedup"] == pytest.approx(second["throughput"] / first["throughput"])
    assert [member["device"] for member in both["members"]] == ["core:0", "core:1"]
    for member in both["members"]:
        assert member["loss"] == pytest.approx(1 - member["throughput"] / member["alone_throughput"])
    assert both["throughput"] == pytest.approx(
        sum(member["throughput"] for member in both["members"]), rel=0.1
    )
    run = ampbench.load("run")
    links = {
        (link.source, link.target) for link in run.stored.manifest.links if min(link.bytes_per_second) > 0
    }
    assert len(links) == 8 and {(None, "core:0"), ("core:0", "core:1"), ("core:1", None)} <= links
    page = Path("run/report.html").read_text()
    for text in (
        "One CPU core",
        "by device",
        "Bandwidth",
        "Against running alone",
        "CPU did the arithmetic of core:0",
    ):
        assert text in page
    assert Path("run/plots/concurrent.png").is_file()
    assert len(ampbench.compare(run, run).rows) == len(rows)


def test_ranks_take_a_device_each(env):
    arguments = ["cnn", "--device", "core", "--ranks", 2, "-p", "fp32", "--no-audit"]
    row = by_precision(cli("run", *arguments, *BRIEF, env=env))["fp32"]
    assert (row["device"], row["hardware"], row["schedule"]) == ("core:0,core:1", "2 x One CPU core", "alone")


@pytest.mark.other_frameworks
@pytest.mark.parametrize("framework", ["tensorflow", "mxnet", "jax"])
def test_every_framework_times_copies(env, framework):
    arguments = [
        "cnn",
        "-f",
        framework,
        "--device",
        "every:0,every:1",
        "-p",
        "fp32",
        "--no-audit",
        "--rounds",
        1,
    ]
    cli("run", *arguments, "--seconds", 0.1, "--out", "run", env=with_vendor(env, "every", "Everywhere"))
    links = ampbench.load("run").stored.manifest.links
    assert [link.failure for link in links] == [None] * 8
    assert all(0 < min(link.bytes_per_second) < 1e12 for link in links), (
        "an alias was timed in place of a copy"
    )
