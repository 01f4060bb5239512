"""Makes a comparison's cells, and the variations on them that studies need."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ampbench import plugins
from ampbench.errors import Unsupported
from ampbench.plan.cell import CONCURRENT, Cell, Interpreter, Plan, Role
from ampbench.plan.interpreters import why_not_installable
from ampbench.plan.places import Place
from ampbench.plan.targets import Target
from ampbench.protocols.device import Device
from ampbench.protocols.paths import ACCELERATOR_ONLY, PATHS
from ampbench.protocols.precision import Precision
from ampbench.protocols.ranks import UNCOMPRESSED
from ampbench.protocols.workload import ShapeValue, Size
from ampbench.text import anonymous, slug


@dataclass(frozen=True)
class Comparison:
    """What the cells of one comparison have in common."""

    target: Target
    environment: str
    interpreter: Interpreter
    place: Place
    mode: str
    size: Size
    options: dict[str, ShapeValue] = field(default_factory=dict)

    @property
    def device(self) -> Device:
        return self.place.devices[0]

    @property
    def framework(self) -> str:
        return self.interpreter.framework

    @property
    def facts(self) -> dict[str, object]:
        """What a suite's exclusions go by."""
        named = {"workload": self.target.name, "framework": self.framework, "mode": self.mode}
        return {**named, "batch_size": self.size.batch_size, "ranks": self.place.ranks_a_node, **self.options}

    @property
    def offered(self) -> tuple[Precision, ...]:
        return self.target.workload.precisions or plugins.frameworks[self.framework].precisions


def cells_of(number: int, comparison: Comparison, wanted: list[Precision], control: bool) -> list[Cell]:
    workload, size, offered = comparison.target.workload, comparison.size, comparison.offered
    baseline = offered[0]
    others = [precision for precision in wanted if precision.name != baseline.name]
    entries: list[tuple[str, Precision, Role]] = [(baseline.name, baseline, "baseline")]
    entries += [("control", baseline, "control")] * control
    entries += [(each.name, each, "reference" if each.reference else "candidate") for each in others]

    # The number keeps ids apart where two names have the same slug.
    name = slug(comparison.target.name.rpartition("/")[2])
    comparison_id = f"{number}-{name}-{slug(comparison.environment)}-{comparison.mode}-b{size.batch_size}"
    place, binding = comparison.place, comparison.device.binding(comparison.framework)
    comparison_id += f"-{slug(place.label)}" * bool(place.label)
    ids = {label: f"{comparison_id}-{slug(label)}" for label, _, _ in entries}
    reference_id = next((ids[label] for label, _, role in entries if role == "reference"), None)
    return [
        Cell(
            cell_id=ids[label],
            comparison_id=comparison_id,
            baseline_id=ids[baseline.name],
            reference_id=reference_id if role == "candidate" else None,
            role=role,
            workload=anonymous(comparison.target.name),
            framework=comparison.framework,
            environment=comparison.environment,
            device=comparison.device.id,
            mode=comparison.mode,
            precision=label,
            runs_as=precision.name,
            format=precision.format,
            batch_size=size.batch_size,
            shape=dict(size.shape),
            builder=workload.builders.get(comparison.framework, ""),
            arguments=dict(workload.arguments)
            | (
                {"precision": precision.name, "device": binding.name}
                if workload.precisions and binding
                else {}
            ),
            audited=not workload.checks_itself and not place.concurrent,
            stage=CONCURRENT * place.concurrent,
            devices=[device.id for device in place.devices] * (len(place.devices) > 1),
            ranks=place.ranks,
            comm_precision=UNCOMPRESSED * (place.ranks > 1),
            fresh=workload.fresh,
            options=dict(comparison.options),
            **_refusal(_why_unsupported(comparison, precision)),
        )
        for label, precision, role in entries
    ]


def with_recipe(plain: Cell, keep_fp32: list[str]) -> Cell:
    foreign = (
        "A recipe is for the modules of a PyTorch model."
        if plain.framework != "torch" or not plain.audited
        else None
    )
    return replace(
        plain,
        cell_id=f"{plain.comparison_id}-recipe",
        precision="recipe",
        keep_fp32=keep_fp32,
        unsupported=plain.unsupported or foreign,
    )


def compressed(plain: Cell, comm_precision: str) -> Cell:
    return replace(
        plain,
        cell_id=f"{plain.cell_id}-{comm_precision}-comm",
        role="candidate",
        reference_id=None,
        variant=f"{comm_precision} comm",
        comm_precision=comm_precision,
        uncompressed_id=plain.cell_id,
    )


def on_devices(cell: Cell, names: list[str], plan: Plan) -> Cell:
    """A cell that was planned for a kind of device, now that each of its workers' is known."""
    devices, interpreter = [plan.devices[name] for name in names], plan.interpreters[cell.environment]
    refusal = _device_refusal(devices, interpreter, cell.format, cell.ranks)
    placed = replace(cell, device=names[0], devices=names * (cell.ranks > 1))
    if "device" in cell.arguments and (binding := devices[0].binding(cell.framework)):
        placed = replace(placed, arguments=cell.arguments | {"device": binding.name})
    return placed if cell.unsupported else replace(placed, **_refusal(refusal))


def regrouped(cells: list[Cell], comparison_id: str) -> list[Cell]:
    """The cells as a comparison of their own."""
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


def _refusal(reason: Unsupported | str | None) -> dict[str, Any]:
    finding = reason.finding if isinstance(reason, Unsupported) else None
    return {"unsupported": reason and str(reason), "finding": finding and asdict(finding)}


def _why_unsupported(comparison: Comparison, precision: Precision) -> Unsupported | str | None:
    target, title = comparison.target, plugins.frameworks[comparison.framework].title
    if comparison.framework not in target.workload.builders:
        return f"{target.name} is not written for {title}."
    if comparison.mode not in target.workload.modes:
        return f"{target.name} has no {comparison.mode} mode."
    if precision.name not in (each.name for each in comparison.offered):
        return f"{target.name if target.workload.precisions else title} has no {precision.name}."
    ranks = comparison.place.ranks
    if ranks > 1 and not plugins.frameworks[comparison.framework].rank_launcher:
        return f"ampbench has no --ranks for {title}."
    if ranks > 1 and comparison.mode != "train":
        return "--ranks is for training. To run a model on each device at once, use --concurrent."
    for name, value in comparison.options.items():
        flag, offered = f"--{name.replace('_', '-')} {value}", plugins.frameworks[comparison.framework].paths
        if name in PATHS and value not in offered.get(name, ()):
            return f"ampbench has no {flag} for {title}."
        if (name, value) in ACCELERATOR_ONLY and any(each.on_host for each in comparison.place.devices):
            return f"{flag} is for GPUs."
    return _device_refusal(comparison.place.devices, comparison.interpreter, precision.format, ranks)


def _device_refusal(
    devices: Sequence[Device], interpreter: Interpreter, number_format: str, ranks: int
) -> Unsupported | str | None:
    framework, title = interpreter.framework, plugins.frameworks[interpreter.framework].title
    for device in devices:
        if not (binding := device.binding(framework)):
            return f"{title} cannot use {device.name}."
        if ranks > 1 and not binding.collectives:
            return f"{title} has no backend for --ranks on {device.name}."
        if interpreter.source == "managed" and (refusal := why_not_installable(framework, device)):
            return refusal
        if reason := device.cannot_run(number_format):
            return reason
    return None
