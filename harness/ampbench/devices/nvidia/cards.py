"""What a card can do, from cards.csv and its compute capability, and which card a typed name means."""

import csv
import difflib
import re
from importlib.resources import files

from ampbench.errors import UsageError
from ampbench.messages.forecasts import DataSheet
from ampbench.protocols.device import Device
from ampbench.protocols.precision import SCALED_CAPABILITIES

Capability = tuple[int, int]
SENSOR_LAG_SECONDS = 1.0  # the longest that NVML averages over
FIRST_CAPABILITY = {"tf32": (8, 0), "bf16": (8, 0)} | SCALED_CAPABILITIES
_LINES = (files(__package__) / "cards.csv").read_text().splitlines()
TABLE = list(csv.DictReader(line for line in _LINES if not line.startswith("#")))
CAPABILITIES = {row["name"]: (int(row["capability"][:-2]), int(row["capability"][-1])) for row in TABLE}
FORECASTABLE = list(dict.fromkeys(row["name"] for row in TABLE if row["source"]))
PACKAGING = re.compile(
    r"\b(nvidia|geforce|tesla|gpu|laptop|generation|blackwell|edition|"
    r"pcie|sxm\d?|nvl|hbm\de?|\d+ ?gi?b|\d\dg)\b"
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
    found = _fitting(typed)
    if len({CAPABILITIES[name] for name in found}) == 1:
        return found[0], CAPABILITIES[found[0]]
    if found:
        choices = ", ".join(f"{name} ({spelt(CAPABILITIES[name])})" for name in found)
        raise UsageError(f"--gpu {typed!r} fits cards of different generations. Choose from: {choices}.")
    near = difflib.get_close_matches(typed.upper(), CAPABILITIES, n=3)
    guess = f" The nearest names: {', '.join(near)}." if near else ""
    raise UsageError(f"Unknown card {typed!r}.{guess} Or give its compute capability, as in --gpu 8.6.")


def data_sheet(typed: str) -> DataSheet:
    """Takes the first variant that has every form and size that the name gives."""
    names = [] if "laptop" in typed.lower() else _fitting(typed)
    if len({CAPABILITIES[name] for name in names}) > 1:
        identify(typed)  # which says what they are
    if not names or names[0] not in FORECASTABLE:
        near = difflib.get_close_matches(typed.upper(), FORECASTABLE, n=3, cutoff=0.5)
        problem = f"ampbench has no data sheet for the {names[0]}." if names else f"Unknown card {typed!r}."
        guess = f" The nearest names: {', '.join(near)}." if near else ""
        raise UsageError(f"{problem}{guess} It can forecast: {', '.join(FORECASTABLE)}.")
    variants = [row for row in TABLE if row["name"] == names[0]]
    for row in variants:
        own = _packaging(f"{row['variant']} {row['memory_gb']}GB")
        if _packaging(typed) <= own | (set() if row["variant"] else {"pcie", "sxm"}):
            return _sheet(row)
    choices = ", ".join(f"{(sheet := _sheet(row)).name} ({sheet.memory_gb:g} GB)" for row in variants)
    raise UsageError(f"No {names[0]} fits {typed!r}. Choose from: {choices}.")


def data_sheet_of(device: Device) -> DataSheet | None:
    """Gives None for a card without figures, a laptop's, or a part of one."""
    try:
        return data_sheet(device.name) if device.kind == "cuda" else None
    except UsageError:
        return None


def _sheet(row: dict[str, str]) -> DataSheet:
    rates = {name: float(row[name]) for name in ("fp32", "tf32", "fp16") if row[name]}
    if CAPABILITIES[row["name"]] >= FIRST_CAPABILITY["bf16"]:
        rates["bf16"] = rates["fp16"]
    figures = (float(row[name]) for name in ("memory_gb", "gb_per_s", "watts"))
    return DataSheet(f"{row['name']} {row['variant']}".strip(), rates, *figures)


def _fitting(typed: str) -> list[str]:
    """Gives the card of exactly this name, or else those whose names hold its words, shortest first."""
    words = _words(typed)
    found = [name for name in CAPABILITIES if _words(name) == words]
    if not found and any(word[-1].isdigit() or word in ("orin", "xavier") for word in words):
        found = sorted((name for name in CAPABILITIES if set(words) <= set(_words(name))), key=len)
    return found


def _packaging(name: str) -> set[str]:
    """The driver calls an H100 SXM5 "H100 80GB HBM3", which the first variant fits."""
    return set(re.findall(r"pcie|sxm|nvl|\b\d+(?= ?gi?b\b)|\b\d\d(?=g\b)", _spaced(name)))


def _spaced(name: str) -> str:
    return re.sub(r"[-_():]|(?<=\d)(?=sxm|pcie|nvl)", " ", name.lower())


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]{3,}|[a-z]{0,2}\d+(?:[a-z]\b)?|[a-z]+", PACKAGING.sub(" ", _spaced(name)))
