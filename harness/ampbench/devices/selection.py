"""Turns what was typed after --device into a device."""

import os
import re

from ampbench import plugins
from ampbench.errors import UsageError
from ampbench.protocols.device import Device, Discovery


def discover_all() -> dict[str, Discovery]:
    return {kind: vendor().discover() for kind, vendor in plugins.vendors.items()}


def select_device(wanted: str | None) -> tuple[Device, str]:
    """The device, and why no accelerator was found if `auto` had to settle for the CPU."""
    wanted = wanted or os.environ.get("AMPBENCH_DEVICE") or "auto"
    if wanted == "auto":
        found = discover_all().values()
        best = max((d for each in found for d in each.devices), key=lambda device: device.accelerator)
        return best, "" if best.accelerator else " ".join(each.reason for each in found if each.reason)

    match = re.fullmatch(r"([a-z]\w*)(:\d+)?", wanted)
    if not match or match[1] not in plugins.vendors:
        kinds = ", ".join(kind if kind == "cpu" else f"{kind}, {kind}:N" for kind in plugins.vendors)
        raise UsageError(f"Unknown device {wanted!r}. Choose from: auto, {kinds}.")
    discovery = plugins.vendors[match[1]]().discover()
    for device in discovery.devices:
        if wanted in (device.id, device.kind):
            return device, ""
    choices = ["auto", "cpu", *(f"{d.id} ({d.name})" for d in discovery.devices if d.accelerator)]
    cause = f" {discovery.reason}" if discovery.reason else ""
    # An absent accelerator is no fault until it is asked for.
    cause += "".join(
        f" {each.remedy}" for each in discovery.findings[:1] if discovery.reason and each.remedy not in cause
    )
    raise UsageError(f"There is no device {wanted}.{cause} Choose from: {', '.join(choices)}.")
