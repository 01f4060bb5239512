"""`ampbench doctor`: the driver, each card, the container, and each framework's build, tried for real."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import product
from pathlib import Path

from ampbench import plugins
from ampbench.devices import host
from ampbench.devices.selection import discover_all, select_device
from ampbench.errors import Unsupported, UsageError
from ampbench.machine_checks.kernels import try_kernels
from ampbench.options.declared.work import PYTHON, TIMEOUT
from ampbench.options.request import Request
from ampbench.plan.cell import Cell, Interpreter, Plan
from ampbench.plan.comparison import why_not_on
from ampbench.plan.interpreters import choose_interpreters, frameworks_asked, training_frameworks
from ampbench.protocols.device import Build, Device, Discovery
from ampbench.protocols.finding import Finding
from ampbench.runner import diagnosis, environments
from ampbench.runner.probe import look_into
from ampbench.runner.processes.launcher import launching
from ampbench.runner.progress import Progress
from ampbench.text import anonymous, listed

TRIAL_SECONDS = 60.0
BUSY_PERCENT, BUSY_MEMORY_SHARE = 20, 0.15


def examine(request: Request, gpu: str | None, progress: Progress) -> list[Finding]:
    """With `gpu`, the builds are held against a card of that name, and not against this machine."""
    named, timeout = frameworks_asked(request), request[TIMEOUT] or TRIAL_SECONDS
    discoveries = _imagine(gpu) if gpu is not None else discover_all()
    findings = [finding for discovery in discoveries.values() for finding in discovery.findings]
    if gpu is None:
        findings += [*_on_devices(discoveries), *host.host_findings()]
    for framework in named or training_frameworks():
        for name, interpreter in choose_interpreters(framework, request[PYTHON] or (), ()).items():
            progress.doing(f"examining {name}")
            is_optional = interpreter.source == "managed" and not named  # nobody asked for it
            for finding in _on_a_build(name, interpreter, discoveries, gpu is not None, timeout, progress):
                excused = is_optional and finding.severity == "error"
                findings.append(replace(finding, severity="warning") if excused else finding)
    return [replace(finding, message=anonymous(finding.message)) for finding in dict.fromkeys(findings)]


def _imagine(name: str) -> dict[str, Discovery]:
    refusal = UsageError("--gpu: no device plugin knows cards by name.")
    for kind in plugins.vendors:
        if vendor := diagnosis.examiner(kind):
            try:
                return {kind: vendor.imagine(name)}
            except UsageError as error:
                refusal = error
    raise refusal


def _on_devices(discoveries: dict[str, Discovery]) -> Iterator[Finding]:
    """A plugin need give no findings of its own."""
    for kind, discovery in discoveries.items():
        if discovery.reason and not discovery.findings:
            yield Finding("no-device", "ok", f"There is no {kind} device. {discovery.reason}")
        for device in discovery.devices:
            if device.accelerator and not any(finding.id == "card" for finding in discovery.findings):
                formats = ", ".join(name for name in device.formats if not device.cannot_run(name))
                yield Finding("card", "ok", f"{device.id}, {device.name}: {formats}.")
            yield from _busy(device)


def _busy(device: Device) -> Iterator[Finding]:
    if not (sensors := plugins.vendors[device.kind]().sensors(device)):
        return
    with closing(sensors):
        readings = sensors.read(frozenset())
    load, used, signs = readings.get("gpu_util"), readings.get("device_memory_bytes"), []
    if isinstance(load, (int, float)) and load >= BUSY_PERCENT:
        signs.append(f"is {load:.0f}% busy")
    if isinstance(used, (int, float)) and used >= BUSY_MEMORY_SHARE * device.memory_bytes:
        signs.append(f"has {used / 2**30:.1f} GiB in use")
    if signs:
        message = (
            f"{device.id} ({device.name}) {listed(signs)} already, which will spoil timings and readings."
        )
        how = " with nvidia-smi" if device.kind == "cuda" else ""
        remedy = f"See who holds it{how}, and wait, or choose another card with --device."
        yield Finding("gpu-busy", "warning", message, remedy)


def _on_a_build(
    name: str,
    python: Interpreter,
    found: dict[str, Discovery],
    imagined: bool,
    timeout: float,
    progress: Progress,
) -> Iterator[Finding]:
    """Examines one framework in one interpreter."""
    framework, is_managed = plugins.frameworks[python.framework], python.source == "managed"
    title = framework.title + (f" [{name}]" if name != python.framework else "")
    present = (device for discovery in found.values() for device in discovery.devices)
    usable = [device for device in present if device.accelerator and device.binding(python.framework)]
    cards = usable + [device for discovery in found.values() for device in discovery.unusable]
    devices = sorted(usable, key=lambda device: device.on_host)
    if all(device.emulated for device in usable):
        devices.insert(0, select_device("cpu")[0])
    target = cards[0] if imagined else devices[0]
    if is_managed and (absent := _not_installed(python.framework, title, target)):
        yield absent
        return
    cells = list(_cells(name, python.framework, devices))
    by_id = {device.id: device for device in devices}
    plan = Plan(tuple(cells), {name: python}, by_id, rounds=0, schedule="alone", seconds=0, timeout=timeout)
    with launching(plan) as launcher, tempfile.TemporaryDirectory(prefix="ampbench-doctor-") as logs:
        if is_managed and imagined:
            launcher.plan = replace(plan, devices={cells[0].device: target})  # the card's wheels
        seen = look_into(launcher, cells[0], Path(logs, "probe.log"), progress)
        if seen.failure:
            failure = diagnosis.import_failed(title, str(seen.failure))
            excused = imagined and "cannot open shared object" in str(seen.failure)
            yield replace(failure, severity="warning") if excused else failure
        else:
            facts = ", ".join(f"{key} {value}" for key, value in seen.facts.items() if key != "version")
            yield Finding("build", "ok", f"{title} {seen.facts.get('version', '')} imports: {facts}.")
        build = seen.build and replace(seen.build, title=seen.build.title.replace(framework.title, title, 1))
        verdicts = _verdicts(build, found, cards) if build else {}
        yield from (finding for verdict in verdicts.values() for finding in verdict)
        if imagined or seen.failure or "train" not in framework.modes:  # an engine runs no single operators
            return
        for device in devices:
            if not any(finding.severity == "error" for finding in verdicts.get(device.id, ())):
                own = [cell for cell in cells if cell.device == device.id]
                yield from try_kernels(title, launcher, own, Path(logs), progress)


def _not_installed(name: str, title: str, device: Device) -> Finding | None:
    absent = Finding("not-installed", "error", f"{title} is not installed.", "Name it with --python.")
    if not (wheels := plugins.frameworks[name].wheels):
        return absent
    try:
        ways = wheels(device)
    except Unsupported as refusal:
        return refusal.finding or replace(absent, message=str(refusal))
    if environments.locate(name, ways, ()).ready:
        return None
    if os.environ.get(environments.OFFLINE):
        message = f"{title} is not installed, and ampbench is offline."
        return replace(
            absent, message=message, remedy="Build an image that has it, or name it with --python."
        )
    package = f"{ways[0].packages[0].partition(';')[0]} ({ways[0].kind})"
    message = f"{title} is not installed. A run would fetch {package}, which suits the {device.name}."
    remedy = f"ampbench env create {name} does that now; --python names your own."
    return Finding("not-installed", "ok", message, remedy)


def _verdicts(
    build: Build, discoveries: dict[str, Discovery], cards: list[Device]
) -> dict[str, list[Finding]]:
    """Judges the build on each card. A driver whose cards cannot be seen still has a version to judge by."""
    verdicts = {}
    for kind, discovery in discoveries.items():
        own: list[Device | None] = [card for card in cards if card.kind == kind]
        for card in own or ([None] if discovery.facts else []):
            verdicts[card.id if card else kind] = diagnosis.judge_build(build, kind, card, discovery.facts)
    return verdicts


def _cells(environment: str, framework: str, devices: list[Device]) -> Iterator[Cell]:
    """Makes a cell, with no workload, for each usual precision that a device can run."""
    for device, precision in product(devices, plugins.frameworks[framework].precisions):
        if precision.by_default and not why_not_on(device, precision.format, precision.definition):
            name = f"{device.id}-{precision.name}"
            yield Cell(
                name, name, name, None, "baseline", "", framework, environment, device.id,
                "train", precision.name, precision.name, precision.format, 1, {}, "",
            )  # fmt: skip
