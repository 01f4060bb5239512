"""`ampbench doctor`: the driver, each card, the container, and each framework's build, tried for real."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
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
from ampbench.protocols.precision import Precision
from ampbench.runner import diagnosis, environments
from ampbench.runner.probe import look_into
from ampbench.runner.processes.launcher import launching
from ampbench.runner.progress import Progress
from ampbench.text import anonymous, listed

TRIAL_SECONDS = 60.0
BUSY_PERCENT, BUSY_MEMORY_SHARE = 20, 0.15


def examine(request: Request, gpu: str | None, progress: Progress) -> list[Finding]:
    named = frameworks_asked(request)
    discoveries = _imagine(gpu) if gpu is not None else discover_all()
    findings = [finding for discovery in discoveries.values() for finding in discovery.findings]
    if gpu is None:
        findings += _unmentioned(discoveries)
        findings += [
            finding for each in discoveries.values() for device in each.devices for finding in _busy(device)
        ]
        findings += host.host_findings()
    for framework in named or training_frameworks():
        for name, interpreter in choose_interpreters(framework, request[PYTHON] or (), ()).items():
            progress.doing(f"examining {name}")
            found = list(
                _Examination(name, interpreter, discoveries, request[TIMEOUT], progress).findings(gpu is None)
            )
            if interpreter.source == "managed" and not named:  # nobody asked for it
                found = [
                    replace(each, severity="warning") if each.severity == "error" else each for each in found
                ]
            findings += found
    return [replace(each, message=anonymous(each.message)) for each in dict.fromkeys(findings)]


def _imagine(name: str) -> dict[str, Discovery]:
    refusal = UsageError("--gpu: no device plugin knows cards by name.")
    for kind in plugins.vendors:
        if vendor := diagnosis.examiner(kind):
            try:
                return {kind: vendor.imagine(name)}
            except UsageError as error:
                refusal = error
    raise refusal


def _unmentioned(discoveries: dict[str, Discovery]) -> Iterator[Finding]:
    """A plugin need give no findings of its own."""
    for kind, discovery in discoveries.items():
        if discovery.reason and not discovery.findings:
            yield Finding("no-device", "ok", f"There is no {kind} device. {discovery.reason}")
        for device in discovery.devices:
            if device.accelerator and not any(device.id in each.message for each in discovery.findings):
                formats = ", ".join(name for name in device.formats if not device.cannot_run(name))
                yield Finding("card", "ok", f"{device.id}, {device.name}: {formats}.")


def _busy(device: Device) -> Iterator[Finding]:
    if not (sensors := plugins.vendors[device.kind]().sensors(device)):
        return
    readings = {
        name: value for name, value in sensors.read(frozenset()).items() if isinstance(value, (int, float))
    }
    sensors.close()
    load, used = readings.get("gpu_util", 0), readings.get("device_memory_bytes", 0)
    signs = [f"is {load:.0f}% busy"] if load >= BUSY_PERCENT else []
    if used >= BUSY_MEMORY_SHARE * device.memory_bytes:
        signs.append(f"has {used / 2**30:.1f} GiB in use")
    if signs:
        yield Finding(
            "gpu-busy",
            "warning",
            f"{device.id} ({device.name}) {listed(signs)} already, which will spoil timings and readings.",
            f"See who holds it{' with nvidia-smi' if device.kind == 'cuda' else ''}, and wait, "
            "or choose another card with --device.",
        )


class _Examination:
    """Of one framework in one interpreter."""

    def __init__(
        self,
        name: str,
        interpreter: Interpreter,
        discoveries: dict[str, Discovery],
        timeout: float | None,
        progress: Progress,
    ) -> None:
        self._name, self._interpreter, self._progress = name, interpreter, progress
        self._discoveries, self._timeout = discoveries, timeout or TRIAL_SECONDS
        self._framework = plugins.frameworks[interpreter.framework]
        self._title = self._framework.title + (f" [{name}]" if name != interpreter.framework else "")
        self._cpu = select_device("cpu")[0]
        self._usable = [
            device
            for each in discoveries.values()
            for device in each.devices
            if device.accelerator and device.binding(interpreter.framework)
        ]
        self._cards = self._usable + [device for each in discoveries.values() for device in each.unusable]

    def findings(self, installed_here: bool) -> Iterator[Finding]:
        """`installed_here` is false where the card is only imagined."""
        has_real_card = not all(device.emulated for device in self._usable)
        devices = [*self._usable] if has_real_card else [self._cpu, *self._usable]
        devices.sort(key=lambda device: device.on_host)
        if self._interpreter.source == "managed":
            absent = self._not_installed(devices[0] if installed_here else self._cards[0])
            if absent:
                yield absent
                return
        cells = [
            self._cell(device, each)
            for device in devices
            for each in self._framework.precisions
            if each.by_default
        ]
        cells = [cell for cell in cells if not cell.unsupported]
        plan = Plan(
            tuple(cells),
            {self._name: self._interpreter},
            {each.id: each for each in devices},
            rounds=0,
            schedule="alone",
            seconds=0,
            timeout=self._timeout,
        )
        with launching(plan) as launcher, tempfile.TemporaryDirectory(prefix="ampbench-doctor-") as logs:
            if self._interpreter.source == "managed" and not installed_here:
                launcher.plan = replace(plan, devices={cells[0].device: self._cards[0]})  # the card's wheels
            seen = look_into(launcher, cells[0], Path(logs, "probe.log"), self._progress)
            verdicts = self._verdicts(seen.build)
            if seen.failure:
                failure = diagnosis.import_failed(self._title, str(seen.failure))
                excused = not installed_here and "cannot open shared object" in failure.message
                yield replace(failure, severity="warning") if excused else failure
            else:
                facts = ", ".join(f"{key} {value}" for key, value in seen.facts.items() if key != "version")
                yield Finding(
                    "build", "ok", f"{self._title} {seen.facts.get('version', '')} imports: {facts}."
                )
            yield from (finding for found in verdicts.values() for finding in found)
            has_trials = "train" in self._framework.modes  # an engine or a solver runs no single operators
            for device in devices if installed_here and has_trials and not seen.failure else ():
                if not any(finding.severity == "error" for finding in verdicts.get(device.id, ())):
                    yield from try_kernels(
                        self._title,
                        launcher,
                        [cell for cell in cells if cell.device == device.id],
                        Path(logs),
                        self._progress,
                    )

    def _not_installed(self, device: Device) -> Finding | None:
        create = f"ampbench env create {self._interpreter.framework} does that now; --python names your own."
        if not self._framework.wheels:
            return Finding(
                "not-installed", "error", f"{self._title} is not installed.", "Name it with --python."
            )
        try:
            ways = self._framework.wheels(device)
        except Unsupported as refusal:
            return refusal.finding or Finding(
                "not-installed", "error", str(refusal), "Name it with --python."
            )
        if environments.locate(self._interpreter.framework, ways, ()).ready:
            return None
        package = ways[0].packages[0].partition(";")[0]
        if os.environ.get(environments.OFFLINE):
            return Finding(
                "not-installed",
                "error",
                f"{self._title} is not installed, and ampbench is offline.",
                "Build an image that has it, or name it with --python.",
            )
        message = (
            f"{self._title} is not installed. A run would fetch {package} ({ways[0].kind}), which suits "
            f"the {device.name}."
        )
        return Finding("not-installed", "ok", message, create)

    def _verdicts(self, build: Build | None) -> dict[str, list[Finding]]:
        """By card. A driver whose cards cannot be seen still has a version to judge by."""
        verdicts: dict[str, list[Finding]] = {}
        for kind, discovery in self._discoveries.items() if build else ():
            assert build
            titled = replace(build, title=build.title.replace(self._framework.title, self._title, 1))
            cards: list[Device | None] = [card for card in self._cards if card.kind == kind]
            for card in cards or ([None] if discovery.facts else []):
                verdicts[card.id if card else kind] = diagnosis.judge_build(
                    titled, kind, card, discovery.facts
                )
        return verdicts

    def _cell(self, device: Device, precision: Precision) -> Cell:
        name = f"{device.id}-{precision.name}"
        return Cell(
            name, name, name, None, "baseline", "", self._interpreter.framework, self._name, device.id,
            "train", precision.name, precision.name, precision.format, 1, {}, "",
            unsupported=why_not_on(device, precision.format, precision.definition),
        )  # fmt: skip
