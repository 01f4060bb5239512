"""Expands a request into comparisons and cells."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ampbench import plugins
from ampbench.devices.selection import select_device
from ampbench.errors import Unsupported, UsageError
from ampbench.plan import image_folder, spelling, targets
from ampbench.plan.cell import Cell, Interpreter, Plan, Role
from ampbench.plan.interpreters import choose_interpreters, why_not_installable
from ampbench.plan.request import MAX_BATCH_SIZE, Request
from ampbench.plan.suite import Suite
from ampbench.plan.targets import Target
from ampbench.protocols.device import Device
from ampbench.protocols.paths import ACCELERATOR_ONLY, PATHS
from ampbench.protocols.precision import Precision
from ampbench.protocols.recipe import read_recipe
from ampbench.protocols.workload import ShapeValue, Size
from ampbench.text import anonymous, slug

DEFAULT_TARGET = "resnet50"
DEFAULT_TIMEOUT, COMPILING_TIMEOUT = 300.0, 1800.0
MAX_CELLS = 1000
MAX_COMBINATIONS = 10_000  # before exclusions
MOST_DEFAULT_WORKERS, DEFAULT_PREFETCH = 8, 2
# A shared CPU is noisier than a card, so it gets more rounds, and shorter ones.
CPU_ROUNDS, CPU_SECONDS = 5, 2.0
ACCELERATOR_ROUNDS = 3
ACCELERATOR_SECONDS = 5.0  # also the least: sensors average over as much as a second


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


def make_plan(request: Request, suite: Suite | None = None) -> Plan:
    suite = suite or Suite()
    chosen = [targets.resolve(name) for name in request.targets or [DEFAULT_TARGET]]
    asked = {target.name: request.changed(**suite.overrides.get(target.name, {})) for target in chosen}
    _check_combinations(list(asked.values()))
    _check_shape_keys(request.shape or {}, chosen)
    for target in chosen:
        _check_shape_keys((asked[target.name].shape or {}).keys() - (request.shape or {}).keys(), [target])
    device, no_accelerator = select_device(request.device)
    images, options = _images(request, chosen)
    interpreters = _interpreters(request, chosen, asked)
    comparisons = [
        comparison
        for target in chosen
        for comparison in _comparisons(target, asked[target.name], interpreters, device, images, options)
    ]
    known = {precision.name: precision for each in comparisons for precision in each.offered}
    recipe = read_recipe(request.recipe) if request.recipe else None
    cells: list[Cell] = []
    for number, comparison in enumerate(
        (each for each in comparisons if not suite.excludes(each.facts)), start=1
    ):
        own = asked[comparison.target.name]
        wanted = [] if recipe and not own.precision else _wanted_precisions(own, comparison, known)
        wanted = [each for each in wanted if not suite.excludes(comparison.facts | {"precision": each.name})]
        if recipe and recipe.precision not in (each.name for each in wanted):
            wanted = [*wanted, known[spelling.choose("precision", recipe.precision, known)]]
        made = _cells(number, comparison, wanted, request.control)
        cells += made + [
            with_recipe(cell, recipe.keep_fp32)
            for cell in made
            if recipe and cell.precision == recipe.precision
        ]
        check_size(len(cells))
    if not cells:
        raise UsageError("The suite's exclusions leave nothing to run.")
    own_files = {
        builder for target in chosen if target.own_file for builder in target.workload.builders.values()
    }
    return Plan(
        cells=tuple(cells),
        interpreters=interpreters,
        devices={device.id: device},
        rounds=request.rounds or (ACCELERATOR_ROUNDS if device.accelerator else CPU_ROUNDS),
        schedule=request.schedule or "auto",
        seconds=_seconds(request, device),
        timeout=request.timeout
        or (
            COMPILING_TIMEOUT
            if request.tuned or any(each.compile for each in asked.values())
            else DEFAULT_TIMEOUT
        ),
        warmup=request.warmup,
        audit=not request.no_audit,
        fork=not request.no_fork,
        no_accelerator=no_accelerator,
        file_digests={builder: targets.file_digest(builder) for builder in own_files},
        images=images,
    )


def _check_combinations(requests: list[Request]) -> None:
    count = sum(
        math.prod(
            len(axis or [None])
            for axis in (
                each.frameworks(),
                each.mode,
                each.batch_size,
                *each.paths().values(),
                *each.shapes().values(),
            )
        )
        for each in requests
    )
    if count > MAX_COMBINATIONS:
        raise UsageError(
            f"This makes {count:,} comparisons, and one run holds at most {MAX_CELLS:,} cells. Split it."
        )


def _interpreters(
    request: Request, chosen: list[Target], asked: dict[str, Request]
) -> dict[str, Interpreter]:
    needs: dict[str, set[str]] = {}
    for target in chosen:
        names = {spelling.canonical(typed) for typed in asked[target.name].precision or ()}
        for framework in asked[target.name].frameworks() or (target.default_framework,):
            precisions = [each for each in plugins.frameworks[framework].precisions if each.name in names]
            needs.setdefault(framework, set()).update(
                target.workload.packages.get(framework, ()), *(each.packages for each in precisions)
            )
    interpreters: dict[str, Interpreter] = {}
    for framework, packages in needs.items():
        interpreters |= choose_interpreters(framework, request.python or (), tuple(sorted(packages)))
    return interpreters


def _comparisons(
    target: Target,
    request: Request,
    interpreters: dict[str, Interpreter],
    device: Device,
    images: dict[str, Any] | None,
    options: dict[str, ShapeValue],
) -> Iterator[Comparison]:
    frameworks, paths = request.frameworks() or (target.default_framework,), request.paths()
    environments = [name for name, each in interpreters.items() if each.framework in frameworks]
    modes, sizes = request.mode or target.workload.modes[:1], _sizes(request, target, device, images)
    for mode, size, name, values in itertools.product(
        modes, sizes, environments, itertools.product(*paths.values())
    ):
        yield Comparison(
            target,
            name,
            interpreters[name],
            device,
            mode,
            size,
            options | dict(zip(paths, values, strict=True)),
        )


def check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise UsageError(f"This makes over {MAX_CELLS:,} cells, the most for one run. Split it.")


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


def _images(request: Request, chosen: list[Target]) -> tuple[dict[str, Any] | None, dict[str, ShapeValue]]:
    """What --data holds, and the options of its loader."""
    if request.data is None:
        if request.workers is not None or request.prefetch:
            raise UsageError("--workers and --prefetch are for the loader of --data, which is not given.")
        return None, {}
    if other := next((target for target in chosen if not target.workload.takes_images), None):
        usable = ", ".join(name for name, each in plugins.workloads.items() if each.takes_images)
        raise UsageError(f"--data cannot feed {other.name}. It is for the image workloads: {usable}.")
    facts, paths, _ = image_folder.survey(request.data)
    image_folder.check_first(paths)
    workers = request.workers
    if workers is None:
        workers = min(int(select_device("cpu")[0].facts["cores"]), MOST_DEFAULT_WORKERS)
    return facts, {"workers": workers, "prefetch": request.prefetch or DEFAULT_PREFETCH}


def _seconds(request: Request, device: Device) -> float:
    if not device.accelerator:
        return request.seconds or CPU_SECONDS
    if request.seconds and request.seconds < ACCELERATOR_SECONDS:
        raise UsageError(
            f"--seconds must be at least {ACCELERATOR_SECONDS:g} on {device.id}, "
            "whose sensors average over as much as a second."
        )
    return request.seconds or ACCELERATOR_SECONDS


def _check_shape_keys(keys: Iterable[str], chosen: list[Target]) -> None:
    if any(target.own_file for target in chosen):
        return
    known = dict.fromkeys(
        key
        for target in chosen
        for key in {**target.workload.standard.shape, **target.workload.optional_shape}
    )
    for key in keys:
        if key not in known:
            raise UsageError(f"Unknown --shape key {key!r}. Choose from: {', '.join(known) or 'none'}.")


def _sizes(request: Request, target: Target, device: Device, images: dict[str, Any] | None) -> list[Size]:
    size = target.workload.standard if device.accelerator else target.workload.small
    examples = {**target.workload.optional_shape, **size.shape}
    axes = {
        key: values if target.own_file else [_like(examples[key], key, value) for value in values]
        for key, values in request.shapes().items()
        if target.own_file or key in examples
    }
    sizes = []
    for values in itertools.product(*axes.values()):
        shape = {**size.shape, **dict(zip(axes, values, strict=True))}
        if images and "classes" in examples:
            shape["classes"] = max(int(shape.get("classes", examples["classes"])), images["classes"])
        if target.workload.check_shape and (problem := target.workload.check_shape(shape)):
            raise UsageError(f"--shape: for {target.name}, {problem}.")
        sizes += [Size(batch_size, shape) for batch_size in request.batch_size or [size.batch_size]]
    return sizes


def _like(default: ShapeValue, key: str, value: ShapeValue) -> ShapeValue:
    if isinstance(default, int):
        return spelling.whole_number(f"--shape {key}", value, MAX_BATCH_SIZE)
    if isinstance(default, float) and isinstance(value, str):
        raise UsageError(f"--shape {key} must be a number, not {value!r}.")
    return type(default)(value)


def _wanted_precisions(
    request: Request, comparison: Comparison, known: dict[str, Precision]
) -> list[Precision]:
    if request.precision is None:
        return [
            each
            for each in comparison.offered
            if each.by_default and not comparison.device.cannot_run(each.format)
        ]
    names = {spelling.choose("precision", typed, known) for typed in request.precision}
    return [precision for name, precision in known.items() if name in names]


def _cells(number: int, comparison: Comparison, wanted: list[Precision], control: bool) -> list[Cell]:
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
