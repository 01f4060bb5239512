"""The tests that a device plugin must pass, on a machine that has the device. For pytest:

class TestMyChip(DeviceConformance):
    kind = "mlu"
"""

import json
import math
import os
import re
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from ampbench import api, plugins
from ampbench.plan.interpreters import is_installed, training_frameworks
from ampbench.protocols.collector import Missing
from ampbench.protocols.device import Device
from ampbench.protocols.precision import FORMATS

# A value outside its range is most likely in another unit.
RANGES = {
    "gpu_util": (0, 100),
    "tensor_util": (0, 100),
    "power_w": (0.01, 5000),
    "energy_j": (0, math.inf),
    "sm_clock_mhz": (10, 10_000),
    "memory_clock_mhz": (10, 50_000),
    "temperature_c": (-50, 150),
}
MEMORY_READINGS = ("device_memory_bytes", "process_device_memory_bytes")
LOADED_MODULES = (
    "import sys; from ampbench import plugins; plugins.vendors[sys.argv[1]]().discover(); print(*sys.modules)"
)


class DeviceConformance:
    kind: str  # the entry point's name

    def devices(self) -> tuple[Device, ...]:
        assert self.kind in plugins.vendors, f"No entry point in ampbench.devices is named {self.kind!r}."
        found = plugins.vendors[self.kind]().discover()
        assert found.devices, f"These tests need the device. {found.reason or 'Discovery gave no reason.'}"
        return found.devices

    def frameworks(self) -> list[str]:
        found = [
            name for name in training_frameworks() if self.devices()[0].binding(name) and is_installed(name)
        ]
        assert found, "No framework that the device is bound to is installed."
        return found

    def test_devices_are_named_as_users_will_type_them(self) -> None:
        devices = self.devices()
        assert re.fullmatch(r"[a-z]\w*", self.kind), "A kind is a lower-case word."
        ids = [f"{self.kind}:{number}" for number in range(len(devices))]
        assert [device.id for device in devices] == ids, "Ids are KIND:0, KIND:1 and so on."
        for device in devices:
            assert device.kind == self.kind and device.name and device.accelerator
            assert device.memory_bytes >= 2**24, "memory_bytes is in bytes."

    def test_a_description_repeats_and_survives_a_run_folder(self) -> None:
        for device, again in zip(self.devices(), self.devices(), strict=True):
            assert device == again, "--resume refuses a device whose facts have changed."
            assert Device.from_json(json.loads(json.dumps(asdict(device)))) == device
            values = (*device.facts.values(), *device.variables.values())
            assert all(isinstance(value, str) for value in values), "Facts and variables are text."

    def test_formats_and_frameworks_are_known_ones(self) -> None:
        for device in self.devices():
            assert not device.cannot_run("fp32"), "fp32 is every comparison's baseline."
            assert set(device.formats) <= {"fp64", *FORMATS}, f"Formats are among fp64, {', '.join(FORMATS)}."
            assert all(
                reason is None or (isinstance(reason, str) and reason) for reason in device.formats.values()
            ), "A format maps to None if it runs, else to the reason."
            assert device.bindings and set(device.bindings) <= set(plugins.frameworks), (
                "`bindings` names the frameworks that can use it."
            )
            on_cpu = any(binding.name.lower() == "cpu" for binding in device.bindings.values())
            assert device.emulated or not on_cpu, (
                "A device that is bound to the CPU must say that it is emulated."
            )

    def test_each_device_can_be_shown_alone(self) -> None:
        shown = [json.dumps(dict(device.variables), sort_keys=True) for device in self.devices()]
        assert len(set(shown)) == len(shown), "`variables` must tell the devices apart."

    def test_discovery_imports_no_framework(self) -> None:
        done = subprocess.run(
            [sys.executable, "-c", LOADED_MODULES, self.kind], capture_output=True, text=True, check=True
        )
        frameworks = {module for framework in plugins.frameworks.values() for module in framework.modules}
        assert not frameworks & set(done.stdout.split()), (
            "Discovery runs in the harness, which has no framework."
        )

    def test_readings_are_in_their_units_or_say_why_not(self) -> None:
        for device in self.devices():
            if not (sensors := plugins.vendors[self.kind]().sensors(device)):
                continue
            with closing(sensors):
                sensors.read(frozenset())
                time.sleep(0.3)
                readings = sensors.read(frozenset([os.getpid()]))
            ranges = RANGES | dict.fromkeys(MEMORY_READINGS, (0, device.memory_bytes))
            for name, value in readings.items():
                if isinstance(value, Missing):
                    assert value.reason, f"{name} is missing without a reason."
                elif name in ranges and value is not None:
                    low, high = ranges[name]
                    assert not isinstance(value, str) and low <= value <= high, (
                        f"{name} reads {value!r}. Check its unit; if it cannot be had, give Missing."
                    )

    def test_every_claimed_format_gives_right_results(self) -> None:
        findings = api.doctor(self.frameworks(), quiet=True)
        own = [finding for finding in findings if f"on {self.kind}:" in finding.message]
        assert own and all(finding.severity == "ok" for finding in own), own or findings

    def test_a_model_trains_and_the_sensors_notice(self, tmp_path: Path) -> None:
        device = self.devices()[-1]
        seconds = max(1, 5 * device.sensor_lag_seconds)
        run = api.run(
            "cnn",
            framework=self.frameworks(),
            device=device.id,
            rounds=1,
            seconds=seconds,
            out=tmp_path / "run",
            quiet=True,
        )
        for row in (row for answer in run.answers for row in answer.rows):
            assert row["status"] == "ok", row["reason"]
            assert row["numerics"] != "broken", row["numerics_reason"]
            assert row["engaged"] is not False, f"{row['precision']} is claimed, but does not engage."
            assert row["gpu_util"] != 0, "The device read as idle while it trained. Is it the right one?"
