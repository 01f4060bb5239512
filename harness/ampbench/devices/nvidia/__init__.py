"""NVIDIA cards: found through the CUDA driver, and watched through NVML or `tegrastats`."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ampbench.devices.nvidia import cards, compatibility, driver, tegra
from ampbench.devices.nvidia.nvml import Inventory, NvmlSensors, take_inventory
from ampbench.errors import UsageError
from ampbench.protocols.device import Build, Device, Discovery, Sensors
from ampbench.protocols.finding import Finding


class NvidiaVendor:
    def discover(self) -> Discovery:
        answer, nvml = driver.ask_cuda(), take_inventory()
        version = driver.kernel_module_version() or nvml.version
        facts = {"driver": version} if version else {}
        if not answer.get("cards"):
            cause = driver.why_no_card(answer.get("error", driver.NO_DEVICE), version, nvml)
            unusable = tuple(_listed_cards(nvml, facts))
            findings = (cause, *(finding for card in unusable for finding in _card_findings(card)))
            return Discovery((), f"No NVIDIA GPU can be used. {cause.message}", findings, unusable, facts)
        major, minor = divmod(answer["cuda_version"] // 10, 100)
        facts = {"driver": version or "unknown", "driver's CUDA": f"{major}.{minor}"}
        devices = tuple(_device(index, card, facts) for index, card in enumerate(answer["cards"]))
        found = [Finding("driver", "ok", f"NVIDIA driver {facts['driver']}, for CUDA up to {major}.{minor}.")]
        if nvml.mismatched:
            found.append(driver.mismatch(version, ". CUDA works, but no sensor can be read", "warning"))
        found += [finding for card in devices for finding in _card_findings(card)]
        return Discovery(devices, findings=tuple(found), facts=facts)

    def sensors(self, device: Device) -> Sensors:
        return (tegra.TegraSensors if "Tegra" in device.facts else NvmlSensors)(str(device.uuid))

    def imagine(self, name: str) -> Discovery:
        card = cards.describe_card("cuda:0", *cards.identify(name), 0, None, {})
        findings = list(_card_findings(card))
        if oldest := compatibility.oldest_driver(card):
            findings.append(
                Finding("driver-needed", "ok", f"The {card.name} needs driver {oldest} or later.")
            )
        return Discovery(findings=tuple(findings), unusable=(card,))

    def judge(self, build: Build, card: Device | None, driver_facts: Mapping[str, str]) -> list[Finding]:
        if not build.cuda:
            return []
        # cuDNN's wheel, if it lies beside the framework, holds its plain kernels in this library.
        cudnn = min(build.folder.parent.glob("nvidia/cudnn/lib/libcudnn_ops*.so*"), default=None)
        return compatibility.judge(build.title, build.cuda, card, driver_facts, cudnn)

    def recognise(self, error: str) -> Finding | None:
        return compatibility.recognise(error)


def _device(index: int, card: dict[str, Any], facts: dict[str, str]) -> Device:
    """Describes a card that the CUDA driver offers."""
    if card["integrated"]:
        release = tegra.release()
        facts = facts | {"integrated": "its memory is the host's"} | ({"Tegra": release} if release else {})
    name, capability = card["name"], tuple(card["capability"])
    return cards.describe_card(f"cuda:{index}", name, capability, card["memory_bytes"], card["uuid"], facts)


def _listed_cards(nvml: Inventory, facts: dict[str, str]) -> Iterator[Device]:
    for index, card in enumerate(nvml.cards):
        with suppress(UsageError):  # old drivers give only the name, which may be unknown
            capability = card.capability or cards.identify(card.name)[1]
            yield cards.describe_card(f"nvml:{index}", card.name, capability, 0, None, facts)


def _card_findings(card: Device) -> Iterator[Finding]:
    formats = ", ".join(name for name in card.formats if name != "fp64" and not card.cannot_run(name))
    memory = f", {card.memory_bytes / 2**30:.0f} GiB" if card.memory_bytes else ""
    if "integrated" in card.facts:
        memory += " shared with the host"
    name = f"{card.id}, {card.name}" if card.memory_bytes else card.name
    yield Finding(
        "card", "ok", f"{name}: compute capability {card.facts['compute capability']}{memory}; {formats}."
    )
    if "Tegra" in card.facts and not shutil.which("tegrastats"):
        message = f"The {card.name}'s utilisation and power may go unread."
        yield Finding("no-tegrastats", "warning", message, f"{tegra.INSTALL}.")
    if card.caveats:
        yield Finding(
            "no-tensor-cores",
            "warning",
            f"The {card.name} has no tensor cores, so AMP saves memory on it but little or no time.",
            "Stay in fp32 unless memory is short, or use an RTX or data-centre card from Volta on.",
        )
