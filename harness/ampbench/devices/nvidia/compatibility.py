"""Whether a framework's CUDA build runs on a card and a driver, by NVIDIA's compatibility rules."""

import re
from collections.abc import Mapping
from pathlib import Path

from ampbench.devices.nvidia import driver, fatbin
from ampbench.devices.nvidia.cards import numbers, spelt
from ampbench.devices.nvidia.fatbin import Target
from ampbench.protocols.device import CudaBuild, Device
from ampbench.protocols.finding import Finding

Version = tuple[int, ...]
# The Linux driver that came with each toolkit.
DRIVERS = {
    "8.0": "367.48", "9.0": "384.81", "9.1": "390.46", "9.2": "396.26",
    "10.0": "410.48", "10.1": "418.39", "10.2": "440.33",
    "11.0": "450.51.05", "11.1": "455.23", "11.2": "460.27.03", "11.3": "465.19.01", "11.4": "470.42.01",
    "11.5": "495.29.05", "11.6": "510.39.01", "11.7": "515.43.04", "11.8": "520.61.05",
    "12.0": "525.60.13", "12.1": "530.30.02", "12.2": "535.54.03", "12.3": "545.23.06", "12.4": "550.54.14",
    "12.5": "555.42.02", "12.6": "560.28.03", "12.8": "570.26", "12.9": "575.51.03",
    "13.0": "580.65.06", "13.1": "590.44.01", "13.2": "595.45.04", "13.3": "610.43.02", "13.4": "615",
    "13.5": "620",
}  # fmt: skip
# From CUDA 11 on, every minor version runs on its major version's first drivers.
FLOORS = {11: "450.80.02", 12: "525.60.13", 13: "580"}
FIRST_TOOLKITS = {
    (7, 0): "9.0",
    (7, 5): "10.0",
    (8, 0): "11.0",
    (8, 6): "11.1",
    (8, 9): "11.8",
    (10, 0): "12.8",
}
LAST_TOOLKITS = {(2, 1): 8, (3, 2): 10, (3, 7): 11, (7, 2): 12}  # the major version, up to that capability
ON_THE_CPU = "Work that seems to run is probably on the CPU, whatever load the card shows."
UPDATE = "Update the host's driver, or install a build for an older CUDA."
ANOTHER_BUILD = "Install a build that has code for this card."
ERRORS = {
    "no kernel image is available|invalid device function": Finding(
        "unsupported-architecture", "error", "The build has no code for this card.", ANOTHER_BUILD
    ),
    "driver version is insufficient|driver on your system is too old|unsupported toolchain": Finding(
        "driver-too-old", "error", "The driver is too old for this build's CUDA.", UPDATE
    ),
    "unsupported display driver|library version mismatch": driver.mismatch(None),
    "forward compatibility was attempted": driver.compatibility_library(),
    "busy or unavailable": Finding(
        "gpu-busy",
        "error",
        "The card is reserved for one process, and another holds it.",
        "Wait for that process, or choose another card with --device.",
    ),
}


def recognise(error: str) -> Finding | None:
    return next((finding for pattern, finding in ERRORS.items() if re.search(pattern, error, re.I)), None)


def judge(
    title: str,
    build: CudaBuild,
    card: Device | None,
    driver_facts: Mapping[str, str],
    cudnn: Path | None = None,
) -> list[Finding]:
    """`card` is None where only the driver can be seen."""
    targets = fatbin.compiled_targets(build.library) if build.library else frozenset()
    toolkit = numbers(build.toolkit or (fatbin.linked_toolkit(build.library) if build.library else ""))[:2]
    if build.toolkit is None and not targets:
        message = f"{title} was built without CUDA, so it cannot use a GPU. {ON_THE_CPU}"
        return [Finding("cpu-only-build", "error", message, "Install a CUDA build.")]
    title += f" (CUDA {spelt(toolkit)})" if toolkit else ""
    architecture = _architecture(title, toolkit, targets, build, card) if card else None
    if architecture and architecture.severity == "error":
        return [architecture]  # no driver would help
    if card and cudnn and (fault := _cudnn_fault(title, cudnn, card)):
        return [fault]
    needs_ptx = bool(architecture and architecture.id == "compiled-at-load")
    found = [architecture, _driver(title, toolkit, driver_facts, needs_ptx) if toolkit else None]
    return [finding for finding in found if finding]


def oldest_driver(card: Device) -> str | None:
    toolkit = _first_toolkit(numbers(card.facts["compute capability"]))
    return DRIVERS[toolkit] if toolkit else None


def runs_on(target: Target, capability: Version) -> bool:
    if target.exact:
        return target.capability == capability
    return target.capability <= capability and (target.ptx or target.capability[0] == capability[0])


def _first_toolkit(capability: Version) -> str | None:
    return next((toolkit for first, toolkit in reversed(FIRST_TOOLKITS.items()) if capability >= first), None)


def _architecture(
    title: str, toolkit: Version, targets: frozenset[Target], build: CudaBuild, card: Device
) -> Finding:
    capability = numbers(card.facts["compute capability"])
    named = f"the {card.name} (compute capability {spelt(capability)})"
    last = next((major for newest, major in LAST_TOOLKITS.items() if capability <= newest), None)
    first = _first_toolkit(capability)
    dropped = bool(toolkit and last and toolkit[0] > last)
    predates = bool(toolkit and first and toolkit < numbers(first)[: len(toolkit)])
    fitting = [target for target in targets if runs_on(target, capability)]
    if dropped or (targets and not fitting) or capability < build.compiles_from:
        held = f" It holds {_held(targets)}." if targets else ""
        held += f" CUDA {last} was the last to support this card." if dropped else ""
        remedy = f"Install a build for CUDA {first} or later." if predates else ANOTHER_BUILD
        remedy = f"It would take a build for CUDA {last} or earlier." if dropped else remedy
        message = f"{title} has no code for {named}.{held} {ON_THE_CPU}"
        return Finding("unsupported-architecture", "error", message, remedy)
    if cubins := [target.capability for target in fitting if not target.ptx]:
        message = f"{title} runs on {named}, with its code for {spelt(max(cubins))}."
        return Finding("architecture", "ok", message)
    if fitting:
        message = (
            f"{title} has only PTX for {named}. The driver compiles it at first use, which can take many "
            "minutes."
        )
        remedy = (
            "Install a build with code for this card, or keep the driver's cache: "
            "CUDA_CACHE_MAXSIZE=4294967296."
        )
        return Finding("compiled-at-load", "warning", message, remedy)
    if build.compiles_from and not predates:
        return Finding("architecture", "ok", f"{title} compiles its kernels for {named} as it runs.")
    older = ", and its CUDA is older than the card" if predates else ""
    message = f"Which cards {title} has code for could not be read{older}."
    return Finding("architecture-unknown", "warning", message, f"Run ampbench doctor on {named} to try it.")


def _cudnn_fault(title: str, library: Path, card: Device) -> Finding | None:
    """cuDNN drops old cards sooner than CUDA and the frameworks do."""
    capability = numbers(card.facts["compute capability"])
    targets = fatbin.compiled_targets(library)
    if not targets or any(runs_on(target, capability) for target in targets):
        return None
    message = (
        f"The cuDNN beside {title} has no code for the {card.name} (compute capability "
        f"{spelt(capability)}), so convolutions fail. It holds {_held(targets)}."
    )
    remedy = "Install a cuDNN that has code for this card"
    remedy += ": nvidia-cudnn-cu12 9.10 was the last for cards before Turing." if capability < (7, 5) else "."
    return Finding("unsupported-architecture", "error", message, remedy)


def _held(targets: frozenset[Target]) -> str:
    cubins = ", ".join(target.name for target in sorted(targets) if not target.ptx)
    ptx = ", ".join(target.name for target in sorted(targets) if target.ptx)
    return f"code for {cubins or 'no card'}, and " + (f"PTX for {ptx}" if ptx else "no PTX for later cards")


def _driver(title: str, toolkit: Version, facts: Mapping[str, str], needs_ptx: bool) -> Finding | None:
    paired = next((version for name, version in DRIVERS.items() if numbers(name) >= toolkit), None)
    floor = FLOORS.get(toolkit[0]) if toolkit != (11, 0) and not needs_ptx else None
    needed = floor or paired
    needs = f"needs driver {needed} or later" if needed else f"needs a driver for CUDA {spelt(toolkit)}"
    installed, offered = numbers(facts.get("driver", "")), numbers(facts.get("driver's CUDA", ""))
    if not installed and not offered:
        return Finding("driver-needed", "ok", f"{title} {needs}.")
    name = f"Driver {facts['driver']}" if installed else f"The driver, for CUDA {spelt(offered)},"
    # What libcuda offers decides where it is known: a forward-compatibility one is newer than the module.
    if offered >= toolkit if offered else bool(paired and installed >= numbers(paired)):
        return Finding("driver-new-enough", "ok", f"{name} is new enough for {title}, which {needs}.")
    if floor and (installed >= numbers(floor) if installed else offered[0] == toolkit[0]):
        message = (
            f"{name} runs {title} through minor-version compatibility. Only code that is compiled from PTX "
            "at run time would need a newer one."
        )
        return Finding("driver-new-enough", "ok", message)
    if not needed and not offered:
        return None
    return Finding("driver-too-old", "error", f"{name} is too old for {title}, which {needs}.", UPDATE)
