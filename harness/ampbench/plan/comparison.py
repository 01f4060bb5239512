"""Makes a comparison's cells, and the variations on them that studies need."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ampbench import plugins
from ampbench.errors import Unsupported
from ampbench.plan.cell import Cell, Interpreter, Role
from ampbench.plan.interpreters import why_not_installable
from ampbench.plan.targets import Target
from ampbench.protocols.device import Device
from ampbench.protocols.paths import ACCELERATOR_ONLY, PATHS
from ampbench.protocols.precision import Precision
from ampbench.protocols.workload import ShapeValue, Size
from ampbench.text import anonymous, slug


@dataclass(frozen=True)
class Comparison:
    """What the cells of one comparison have in common."""

    target: Target
    environment: str
    interpreter: Interpreter
    device: Device
    mode: str
    size: Size
    options: dict[str, ShapeValue] = field(default_factory=dict)

    @property
    def framework(self) -> str:
        return self.interpreter.framework

    @property
    def facts(self) -> dict[str, object]:
        """What a suite's exclusions go by."""
        named = {"workload": self.target.name, "framework": self.framework, "mode": self.mode}
        return {**named, "batch_size": self.size.batch_size, **self.options}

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
                {"precision": precision.name, "device": comparison.device.kind} if workload.precisions else {}
            ),
            audited=not workload.checks_itself,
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
    if comparison.interpreter.source == "managed" and (
        reason := why_not_installable(comparison.framework, comparison.device)
    ):
        return reason
    for name, value in comparison.options.items():
        flag, offered = f"--{name.replace('_', '-')} {value}", plugins.frameworks[comparison.framework].paths
        if name in PATHS and value not in offered.get(name, ()):
            return f"ampbench has no {flag} for {title}."
        if (name, value) in ACCELERATOR_ONLY and not comparison.device.accelerator:
            return f"{flag} is for GPUs."
    return comparison.device.cannot_run(precision.format)
