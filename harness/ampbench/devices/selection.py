"""Turns what was typed after --device into devices."""

import os
import re

from ampbench import plugins
from ampbench.errors import UsageError
from ampbench.protocols.device import Device, Discovery
from ampbench.protocols.finding import Finding


def discover(kind: str) -> Discovery:
    """A faulty plugin costs only its own devices."""
    try:
        return plugins.vendors[kind]().discover()
    except Exception as error:
        said = str(error) if isinstance(error, UsageError) else f"The plugin {kind!r} failed: {error!r}"
        remedy = "Update or uninstall the package that provides it."
        return Discovery(reason=said, findings=(Finding("plugin-failed", "error", said, remedy),))


def discover_all() -> dict[str, Discovery]:
    return {kind: discover(kind) for kind in plugins.vendors}


def device_names(wanted: str | None) -> list[str]:
    typed = wanted or os.environ.get("AMPBENCH_DEVICE") or "auto"
    return [name.strip() for name in typed.split(",")]


def kind_of(name: str) -> str:
    match = re.fullmatch(r"([a-z]\w*)(:\d+)?", name)
    if not match or match[1] not in plugins.vendors:
        kinds = ", ".join(kind if kind == "cpu" else f"{kind}, {kind}:N" for kind in plugins.vendors)
        raise UsageError(f"Unknown device {name!r}. Choose from: auto, {kinds}.")
    return match[1]


def select_device(wanted: str | None) -> tuple[Device, str]:
    """Gives the device, and why no accelerator was found if `auto` had to settle for the CPU."""
    names = device_names(wanted)
    if len(names) > 1:
        raise UsageError("This command takes one device.")
    if names[0] != "auto":
        return _named(names[0]), ""
    found = discover_all()
    devices = (device for discovery in found.values() for device in discovery.devices)
    if best := next((device for device in devices if not device.on_host), None):
        return best, ""
    return found["cpu"].devices[0], " ".join(filter(None, map(why_none, found.values())))


def why_none(discovery: Discovery) -> str:
    """Says why a vendor has no device, if it has none. A machine that simply has no card needs no advice."""
    if not (fault := _fault(discovery)):
        return discovery.reason
    return str(fault) if fault.severity == "error" else fault.message


def select_devices(wanted: str | None) -> tuple[list[Device], str]:
    names = device_names(wanted)
    if len(names) == 1:
        device, no_accelerator = select_device(wanted)
        return [device], no_accelerator
    if "auto" in names:
        raise UsageError("--device auto cannot be one of several. Name each device.")
    devices = list(map(_named, names))
    ids = [device.id for device in devices]
    if twice := next((name for name in ids if ids.count(name) > 1), None):
        raise UsageError(f"--device names {twice} twice.")
    return devices, ""


def devices_for_ranks(wanted: str | None, ranks: int) -> tuple[list[Device], str]:
    """Gives a device for each rank. Ranks share a CPU, but never a card."""
    devices, no_accelerator = select_devices(wanted)
    first, names = devices[0], device_names(wanted)
    if len({device.kind for device in devices}) > 1:
        raise UsageError("--ranks needs devices of one kind.")
    if not first.accelerator:
        return devices * ranks, no_accelerator
    if len(names) == 1 and ":" not in names[0]:
        devices = list(discover(first.kind).devices[:ranks])
    if len(devices) != ranks:
        ids = ", ".join(device.id for device in devices)
        raise UsageError(
            f"--ranks {ranks} needs one device for each rank, and has {ids}. "
            "Ranks can share only --device cpu."
        )
    return devices, ""


def _named(name: str) -> Device:
    discovery = discover(kind_of(name))
    for device in discovery.devices:
        if name in (device.id, device.kind):
            return device
    choices = ["auto", "cpu", *(f"{card.id} ({card.name})" for card in discovery.devices if card.accelerator)]
    remedy = fault.remedy if (fault := _fault(discovery)) else ""
    sentences = f"There is no device {name}.", discovery.reason, remedy, f"Choose from: {', '.join(choices)}."
    raise UsageError(" ".join(filter(None, sentences)))


def _fault(discovery: Discovery) -> Finding | None:
    """Finds the fault that left a vendor with no device."""
    faults = (finding for finding in discovery.findings if finding.severity != "ok")
    return next(faults, None) if discovery.reason else None
