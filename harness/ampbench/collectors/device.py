"""Whatever the device's vendor can read from it."""

from ampbench import plugins
from ampbench.protocols.collector import Readings
from ampbench.protocols.device import Device


class DeviceCollector:
    def __init__(self, device: Device) -> None:
        self._sensors = plugins.vendors[device.kind]().sensors(device)

    def read(self, pids: frozenset[int]) -> Readings:
        return self._sensors.read(pids) if self._sensors else {}

    def close(self) -> None:
        if self._sensors:
            self._sensors.close()
