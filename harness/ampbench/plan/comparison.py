"""Makes a comparison's cells, each with the reason why it cannot run, if it has one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import NamedTuple

from ampbench import plugins
from ampbench.options.declared.work import CONTROL
from ampbench.options.request import Request
from ampbench.plan.cell import CONCURRENT, Cell, Interpreter, Plan, Refusal, Role
from ampbench.plan.interpreters import why_not_installable
from ampbench.plan.placement import Placement
from ampbench.plan.targets import ChosenTarget
from ampbench.protocols.device import Device
from ampbench.protocols.framework import Framework
from ampbench.protocols.precision import SCALED_FORMATS, Format, Precision
from ampbench.protocols.ranks import UNCOMPRESSED
from ampbench.protocols.recipe import RECIPE_ALONE
from ampbench.protocols.speed_options import ACCELERATOR_ONLY, PROCESS_OPTIONS, SPEED_OPTIONS
from ampbench.protocols.workload import ShapeValue, Size
from ampbench.text import anonymous, listed, slug

KIND_NAMES = {"cpu": "a CPU", "cuda": "an NVIDIA GPU"}


class Runtime(NamedTuple):
    """A framework in one of the run's environments."""

    environment: str
    interpreter: Interpreter

    @property
    def framework(self) -> Framework:
        return plugins.frameworks[self.interpreter.framework]


@dataclass(frozen=True)
class Comparison:
    """What the cells of one comparison have in common."""

    target: ChosenTarget
    request: Request  # as a suite overrides it for the target
    runtimes: tuple[Runtime, ...]  # several if engines share a baseline
    baseline_runtime: Runtime  # among them, unless all are measured against another framework
    placement: Placement
    mode: str
    size: Size
    options: dict[str, ShapeValue]

    @property
    def device(self) -> Device:
        return self.placement.devices[0]

    def is_excluded(self, runtime: Runtime, **more: str) -> bool:
        """Whether a suite excludes it, in this runtime and with these further facts."""
        named = {"workload": self.target.name, "framework": runtime.interpreter.framework, "mode": self.mode}
        sizes = {"batch_size": self.size.batch_size, "ranks": self.placement.ranks_a_node}
        return self.request.excludes({**named, **sizes, **self.options, **more})

    def after_exclusions(self) -> "Comparison | None":
        kept = tuple(runtime for runtime in self.runtimes if not self.is_excluded(runtime))
        return replace(self, runtimes=kept) if kept else None

    def offered_by(self, runtime: Runtime) -> tuple[Precision, ...]:
        return self.target.workload.precisions or runtime.framework.precisions


def cells_of(number: int, comparison: Comparison, wanted: list[tuple[Runtime, Precision]]) -> list[Cell]:
    # The number keeps ids apart where two names have the same slug.
    name = slug(comparison.target.name.rpartition("/")[2])
    environment = slug(comparison.runtimes[0].environment)
    comparison_id = f"{number}-{name}-{environment}-{comparison.mode}-b{comparison.size.batch_size}"
    if comparison.placement.label:
        comparison_id += f"-{slug(comparison.placement.label)}"
    first = comparison.offered_by(comparison.baseline_runtime)[0]
    cells = [_cell(comparison, comparison.baseline_runtime, first, "baseline")]
    if comparison.request[CONTROL]:
        cells.append(replace(cells[0], cell_id="control", precision="control", role="control"))
    for runtime, precision in wanted:
        is_elsewhere = runtime != comparison.baseline_runtime
        if precision.name != first.name or is_elsewhere:
            role: Role = "reference" if precision.reference and not is_elsewhere else "candidate"
            cells.append(_cell(comparison, runtime, precision, role))
    reference_id = next((cell.cell_id for cell in cells if cell.role == "reference"), None)
    linked = [
        replace(cell, reference_id=reference_id) if cell.role == "candidate" else cell for cell in cells
    ]
    return regrouped(linked, comparison_id)


def _cell(comparison: Comparison, runtime: Runtime, precision: Precision, role: Role) -> Cell:
    """Its ids hold only within its comparison."""
    workload, placement = comparison.target.workload, comparison.placement
    framework = runtime.interpreter.framework
    arguments, binding = dict(workload.arguments), comparison.device.binding(framework)
    if workload.precisions and binding:
        arguments |= {"precision": precision.name, "device": binding.name}
    variant = "" if runtime == comparison.baseline_runtime else framework
    cell = Cell(
        cell_id=precision.name + variant,
        comparison_id="",
        baseline_id=comparison.offered_by(comparison.baseline_runtime)[0].name,
        reference_id=None,
        role=role,
        workload=anonymous(comparison.target.name),
        framework=framework,
        environment=runtime.environment,
        device=comparison.device.id,
        mode=comparison.mode,
        precision=precision.name,
        variant=variant,
        runs_as=precision.name,
        format=precision.format,
        batch_size=comparison.size.batch_size,
        shape=dict(comparison.size.shape),
        builder=workload.builders.get(comparison.baseline_runtime.interpreter.framework, ""),
        arguments=arguments,
        audited=not workload.checks_itself and not placement.concurrent,
        stage=CONCURRENT if placement.concurrent else "",
        devices=[device.id for device in placement.devices] if len(placement.devices) > 1 else [],
        ranks=placement.ranks,
        comm_precision=UNCOMPRESSED if placement.ranks > 1 and not comparison.target.owns_loop else "",
        fresh=workload.fresh,
        options=dict(comparison.options),
    )
    return cell.refused(_why_unsupported(comparison, runtime, precision))


def why_not_on(device: Device, number_format: str, definition: Format | None) -> str | None:
    """A device that does not list a framework's own format is asked about the one that it needs."""
    if definition and definition.needs and number_format not in device.formats:
        return device.cannot_run(definition.needs)
    return device.cannot_run(number_format)


def with_recipe(plain: Cell, keep_fp32: list[str]) -> Cell:
    if plain.framework != "torch" or not plain.audited:
        plain = plain.refused("A recipe is for the modules of a PyTorch model.")
    return replace(
        plain, cell_id=f"{plain.comparison_id}-recipe", precision=RECIPE_ALONE, keep_fp32=keep_fp32
    )


def on_devices(cell: Cell, names: list[str], plan: Plan) -> Cell:
    """Places a cell that was planned for a kind of device, now that each worker's device is known."""
    devices, interpreter = [plan.devices[name] for name in names], plan.interpreters[cell.environment]
    refusal = _device_refusal(devices, interpreter, cell.format, plan.format_of(cell), cell.ranks)
    placed = replace(cell, device=names[0], devices=names if cell.ranks > 1 else [])
    if "device" in cell.arguments and (binding := devices[0].binding(cell.framework)):
        placed = replace(placed, arguments=cell.arguments | {"device": binding.name})
    return placed.refused(refusal or (why_not_timed(cell, devices) if plan.rounds else None))


def why_not_timed(cell: Cell, devices: Sequence[Device]) -> str | None:
    if cell.format not in SCALED_FORMATS:
        return None
    lack = next(filter(None, (device.cannot_run(cell.format) for device in devices)), None)
    return lack and f"{lack} An emulation is never timed, but ampbench check tests its numbers."


def regrouped(cells: list[Cell], comparison_id: str) -> list[Cell]:
    """Gives the cells as a comparison of their own."""
    ids = {cell.cell_id: f"{comparison_id}-{slug(cell.precision + ' ' + cell.variant)}" for cell in cells}
    return [
        replace(
            cell,
            cell_id=ids[cell.cell_id],
            comparison_id=comparison_id,
            baseline_id=ids[cell.baseline_id],
            reference_id=ids.get(cell.reference_id or ""),
        )
        for cell in cells
    ]


def _why_unsupported(comparison: Comparison, runtime: Runtime, precision: Precision) -> Refusal:
    target, framework, placement = comparison.target, runtime.framework, comparison.placement
    if comparison.baseline_runtime.interpreter.framework not in target.workload.builders:
        return f"{target.name} is not written for {comparison.baseline_runtime.framework.title}."
    for owner, modes in ((target.name, target.workload.modes), (framework.title, framework.modes)):
        if comparison.mode not in modes:
            hint = " It is for hf:NAME and your own PyTorch model." if comparison.mode == "generate" else ""
            return f"{owner} has no {comparison.mode} mode.{hint}"
    if precision.name not in (offered.name for offered in comparison.offered_by(runtime)):
        return f"{target.name if target.workload.precisions else framework.title} has no {precision.name}."
    if comparison.mode == "train" and not precision.trains:
        return f"{precision.name} is for inference. Add --mode infer."
    if framework.takes_onnx and placement.concurrent:
        return f"ampbench has no --concurrent for {framework.title}."
    if placement.ranks > 1 and not framework.rank_launcher:
        return f"ampbench has no --ranks for {framework.title}."
    if placement.ranks > 1 and comparison.mode != "train" and not target.owns_loop:
        return "--ranks is for training. To run a model on each device at once, use --concurrent."
    for name, value in comparison.options.items():
        flag = f"--{name.replace('_', '-')} {value}"
        is_the_frameworks = name in SPEED_OPTIONS and name not in PROCESS_OPTIONS and not framework.takes_onnx
        if is_the_frameworks and value not in framework.speed_options.get(name, ()):
            return f"ampbench has no {flag} for {framework.title}."
        if (name, value) in ACCELERATOR_ONLY and any(device.on_host for device in placement.devices):
            return f"{flag} is for GPUs."
    return _device_refusal(
        placement.devices, runtime.interpreter, precision.format, precision.definition, placement.ranks
    )


def precisions_on(device: Device, framework: str) -> list[str]:
    """Names those that the framework can run there, as far as that is known without starting it."""
    described = plugins.frameworks[framework]
    must_be_installed = described.wheels and not find_spec(described.modules[0])
    interpreter = Interpreter(framework, "managed" if must_be_installed else "current")
    return [
        offer.name
        for offer in described.precisions
        if not _device_refusal([device], interpreter, offer.format, offer.definition, ranks=1)
    ]


def _device_refusal(
    devices: Sequence[Device],
    interpreter: Interpreter,
    number_format: str,
    definition: Format | None,
    ranks: int,
) -> Refusal:
    framework, title = interpreter.framework, plugins.frameworks[interpreter.framework].title
    kinds = plugins.frameworks[framework].device_kinds
    for device in devices:
        if kinds and device.kind not in kinds:
            return f"{title} runs only on {listed((KIND_NAMES.get(kind, kind) for kind in kinds), 'or')}."
        if not (binding := device.binding(framework)):
            return f"{title} cannot use {device.name}."
        if ranks > 1 and not binding.collectives:
            return f"{title} has no backend for --ranks on {device.name}."
        if interpreter.source == "managed" and (refusal := why_not_installable(framework, device)):
            return refusal
        lacking = plugins.frameworks[framework].lacks.get((device.kind, number_format))
        reason = why_not_on(device, number_format, definition) or lacking
        if reason and number_format not in plugins.frameworks[framework].emulates:
            return reason
        if reason and device.cannot_run("bf16"):
            return f"{reason} Its emulation needs bf16, so check it with --device cpu."
    return None
