"""The GPU inside a Jetson or DRIVE board, where NVML answers little or nothing and `tegrastats` does."""

import re
import shutil
import subprocess
import threading
import time
from pathlib import Path

from ampbench.devices.nvidia.nvml import NvmlSensors
from ampbench.protocols.collector import Missing, Readings

RELEASE = Path("/etc/nv_tegra_release")
INTERVAL_MILLISECONDS = 200
STALE_SECONDS = 2.0
NO_TEMPERATURE = -256
INPUT_RAILS = ("VDD_IN", "POM_5V_IN", "VIN")
READINGS = ("gpu_util", "sm_clock_mhz", "memory_clock_mhz", "temperature_c", "power_w", "board_memory_bytes")
INSTALL = "tegrastats is not on the PATH. It comes with JetPack and DRIVE OS; mount it into a container"


def release() -> str | None:
    """Gives the release of the board's Linux, or None if this is no Tegra."""
    if RELEASE.is_file() and (match := re.search(r"R(\d+) .*?REVISION: ([\d.]+)", RELEASE.read_text())):
        return f"R{match[1]}.{match[2]}"
    return "unknown release" if RELEASE.is_file() or shutil.which("tegrastats") else None


def parse(line: str) -> Readings:
    """Every field of a line is optional."""
    found: Readings = dict.fromkeys(READINGS, Missing("tegrastats does not print it on this board"))
    if match := re.search(r"\bRAM (\d+)/\d+MB", line):
        found["board_memory_bytes"] = int(match[1]) * 2**20
    if match := re.search(r"\bEMC_FREQ (?:\d+%)?@(\d+)", line):
        found["memory_clock_mhz"] = int(match[1])
    if match := re.search(r"\bGR3D(?:_FREQ)? (?:(\d+)%)?(?:@\[?([\d,]+))?", line):
        if match[1]:
            found["gpu_util"] = int(match[1])
        if match[2]:  # one for each cluster, and 0 for one that is switched off
            found["sm_clock_mhz"] = max(map(int, re.findall(r"\d+", match[2]))) or None
    match = re.search(r"(?<!\S)gpu@(-?[\d.]+)C", line, re.IGNORECASE)
    if match and float(match[1]) != NO_TEMPERATURE:
        found["temperature_c"] = float(match[1])
    rails = re.findall(r"(?<!\S)(\w+) (\d+)(?:mW)?/\d+(?:mW)?(?=[\s/]|$)", line)
    for name, milliwatts in rails:
        if "GPU" in name.upper():
            found |= {"power_w": int(milliwatts) / 1000, "power_rail": name}
        elif name.upper() in INPUT_RAILS:
            found["board_power_w"] = int(milliwatts) / 1000
    return found


class Tegrastats:
    """It ends with the harness, since it then writes to a closed pipe."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            ["tegrastats", "--interval", str(INTERVAL_MILLISECONDS)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            errors="replace",
        )
        self._latest = "", -STALE_SECONDS
        self._heard = threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()
        self._heard.wait(STALE_SECONDS)

    def read(self) -> Readings:
        line, printed_at = self._latest
        if time.monotonic() - printed_at < STALE_SECONDS:
            return parse(line)
        return dict.fromkeys(READINGS, Missing("tegrastats prints nothing; some boards let only root run it"))

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self._latest = line, time.monotonic()
                self._heard.set()
        self._heard.set()


class TegraSensors:
    def __init__(self, uuid: str) -> None:
        self._nvml = NvmlSensors(uuid)
        self._stats = Tegrastats() if shutil.which("tegrastats") else None

    def read(self, pids: frozenset[int]) -> Readings:
        found = self._nvml.read(pids)
        found.pop("device_memory_bytes")  # it has none of its own
        own = self._stats.read() if self._stats else dict.fromkeys(READINGS, Missing(INSTALL))
        if "power_rail" in own:
            found.pop("energy_j")  # which would be preferred, and is not that rail's
        for name, value in own.items():
            if not isinstance(value, Missing) or isinstance(found.get(name, value), Missing):
                found[name] = value
        return found

    def close(self) -> None:
        self._nvml.close()
        if self._stats:
            self._stats.close()
