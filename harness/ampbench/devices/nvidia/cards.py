"""What a card can do, from its compute capability, and which card a typed name means."""

import difflib
import re

from ampbench.errors import UsageError
from ampbench.protocols.device import Device

Capability = tuple[int, int]
SENSOR_LAG_SECONDS = 1.0  # the longest that NVML averages over
FIRST_CAPABILITY = {"tf32": (8, 0), "bf16": (8, 0), "fp8": (8, 9)}
# Whole names, since families mix generations: an RTX 2050 is Ampere, and a GTX 750 is Maxwell.
NAMES = {
    (2, 0): "Quadro 4000, Quadro 5000, Quadro 6000, C2050, C2075, M2090, GTX 480, GTX 570, GTX 580",
    (2, 1): "Quadro 600, Quadro 2000, GTX 460, GTX 560 Ti",
    (3, 0): "K10, Quadro K2000, Quadro K4000, Quadro K4200, Quadro K5000, GTX 660, GTX 680, GTX 760, GTX 770",
    (3, 5): "K20, K40, Quadro K5200, Quadro K6000, GTX 780, GTX 780 Ti, GTX Titan, GTX Titan Black",
    (3, 7): "K80",
    (5, 0): "M10, Quadro K620, Quadro K1200, Quadro K2200, GTX 750, GTX 750 Ti",
    (5, 2): "M40, M60, Quadro M4000, Quadro M5000, Quadro M6000, GTX 950, GTX 960, GTX 970, GTX 980, "
    "GTX 980 Ti, GTX Titan X",
    (5, 3): "Jetson Nano, Jetson TX1",
    (6, 0): "P100, Quadro GP100",
    (6, 1): "P4, P40, Quadro P1000, Quadro P2000, Quadro P4000, Quadro P5000, Quadro P6000, GT 1030, "
    "GTX 1050, GTX 1050 Ti, GTX 1060, GTX 1070, GTX 1070 Ti, GTX 1080, GTX 1080 Ti, Titan X Pascal, Titan Xp",
    (6, 2): "Jetson TX2",
    (7, 0): "V100, V100S, Quadro GV100, Titan V",
    (7, 2): "Jetson AGX Xavier, Jetson Xavier NX, DRIVE AGX Xavier",
    (7, 5): "T4, T400, T600, T1000, Quadro RTX 4000, Quadro RTX 5000, Quadro RTX 6000, Quadro RTX 8000, "
    "GTX 1630, GTX 1650, GTX 1650 Ti, GTX 1650 Super, GTX 1660, GTX 1660 Ti, GTX 1660 Super, RTX 2060, "
    "RTX 2060 Super, RTX 2070, RTX 2070 Super, RTX 2080, RTX 2080 Super, RTX 2080 Ti, Titan RTX",
    (8, 0): "A30, A100, A800",
    (8, 6): "A2, A10, A10G, A16, A40, RTX A2000, RTX A4000, RTX A4500, RTX A5000, RTX A5500, RTX A6000, "
    "RTX 2050, RTX 3050, RTX 3050 Ti, RTX 3060, RTX 3060 Ti, RTX 3070, RTX 3070 Ti, RTX 3080, RTX 3080 Ti, "
    "RTX 3090, RTX 3090 Ti",
    (8, 7): "Jetson AGX Orin, Jetson Orin NX, Jetson Orin Nano, DRIVE AGX Orin",
    (8, 9): "L4, L20, L40, L40S, RTX 2000 Ada, RTX 4000 Ada, RTX 4500 Ada, RTX 5000 Ada, RTX 6000 Ada, "
    "RTX 4050, RTX 4060, RTX 4060 Ti, RTX 4070, RTX 4070 Super, RTX 4070 Ti, RTX 4070 Ti Super, RTX 4080, "
    "RTX 4080 Super, RTX 4090",
    (9, 0): "H20, H100, H200, H800, GH200",
    (10, 0): "B100, B200, GB200",
    (10, 3): "B300, GB300",
    (12, 0): "RTX 5050, RTX 5060, RTX 5060 Ti, RTX 5070, RTX 5070 Ti, RTX 5080, RTX 5090, RTX PRO 4000, "
    "RTX PRO 4500, RTX PRO 5000, RTX PRO 6000",
}
CAPABILITIES = {name: capability for capability, names in NAMES.items() for name in names.split(", ")}
PACKAGING = re.compile(
    r"\b(nvidia|geforce|tesla|gpu|laptop|generation|blackwell|edition|pcie|sxm\d?|nvl|hbm\de?|\d+ ?gi?b)\b"
)
# TU116 and TU117 report capability 7.5 but were made without tensor cores.
NO_TENSOR_CORES = re.compile(r"GTX 16\d\d|\bT(400|500|550|600|1000|1200|2000)\b|MX ?[45]50")


def spelt(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def describe_card(
    device_id: str,
    name: str,
    capability: Capability,
    memory_bytes: int,
    uuid: str | None,
    facts: dict[str, str],
) -> Device:
    if name.startswith(("Jetson", "DRIVE")):
        facts = {"Tegra": "unknown release"} | facts
    formats: dict[str, str | None] = dict.fromkeys(("fp64", "fp32", "fp16"))
    for number_format, first in FIRST_CAPABILITY.items():
        reason = f"{number_format} needs compute capability {spelt(first)}; {name} has {spelt(capability)}."
        formats[number_format] = reason if capability < first else None
    tensor_cores = capability >= (7, 0) and not NO_TENSOR_CORES.search(name)
    return Device(
        id=device_id,
        kind="cuda",
        name=name,
        accelerator=True,
        memory_bytes=memory_bytes,
        formats=formats,
        uuid=uuid,
        facts={"compute capability": spelt(capability), **facts},
        variables={"CUDA_VISIBLE_DEVICES": uuid} if uuid else {},
        caveats={} if tensor_cores else {"fp16": "this card has no tensor cores"},
        sensor_lag_seconds=SENSOR_LAG_SECONDS,
    )


def any_card(cuda_major: int) -> Device:
    """Makes up a card that every framework has wheels for."""
    return describe_card("cuda:0", "GPU", (8, 0), 0, None, {"driver's CUDA": f"{cuda_major}.0"})


def identify(typed: str) -> tuple[str, Capability]:
    """Gives the card's name and capability, from a name or from a capability such as 8.6 or sm_86."""
    if match := re.fullmatch(r"(\d{1,2})\.(\d)|sm_?(\d{1,2})(\d)", typed.strip().lower()):
        major, minor = (int(group) for group in match.groups() if group)
        return f"sm_{major}{minor} card", (major, minor)
    words = _words(typed)
    found = [name for name in CAPABILITIES if _words(name) == words]
    if not found and any(word.isdigit() or word in ("orin", "xavier") for word in words):
        found = sorted((name for name in CAPABILITIES if set(words) <= set(_words(name))), key=len)
    if len({CAPABILITIES[name] for name in found}) == 1:
        return found[0], CAPABILITIES[found[0]]
    if found:
        choices = ", ".join(f"{name} ({spelt(CAPABILITIES[name])})" for name in found)
        raise UsageError(f"--gpu {typed!r} fits cards of different generations. Choose from: {choices}.")
    near = difflib.get_close_matches(typed.upper(), CAPABILITIES, n=3)
    guess = f" The nearest names: {', '.join(near)}." if near else ""
    raise UsageError(f"Unknown card {typed!r}.{guess} Or give its compute capability, as in --gpu 8.6.")


def _words(name: str) -> list[str]:
    plain = PACKAGING.sub(" ", re.sub(r"[-_()]", " ", name.lower()))
    return re.findall(r"[a-z]{3,}|[a-z]{0,2}\d+(?:[a-z]\b)?|[a-z]+", plain)
