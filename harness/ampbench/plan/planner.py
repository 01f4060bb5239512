"""Expands a request into comparisons and cells."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ampbench import plugins
from ampbench.devices.selection import select_device
from ampbench.errors import UsageError
from ampbench.plan import image_folder, spelling, targets
from ampbench.plan.cell import Cell, Interpreter, Plan
from ampbench.plan.comparison import Comparison, cells_of, compressed, with_recipe
from ampbench.plan.interpreters import choose_interpreters
from ampbench.plan.places import Place, choose_places
from ampbench.plan.request import Request
from ampbench.plan.sizes import check_shape_keys, sizes_for, usual_size
from ampbench.plan.suite import Suite
from ampbench.plan.targets import Target
from ampbench.protocols.device import Device
from ampbench.protocols.precision import Precision
from ampbench.protocols.recipe import read_recipe
from ampbench.protocols.workload import ShapeValue, Size

DEFAULT_TARGET = "resnet50"
DEFAULT_TIMEOUT, COMPILING_TIMEOUT = 300.0, 1800.0
MAX_CELLS = 1000
MAX_COMBINATIONS = 10_000  # before exclusions
MOST_DEFAULT_WORKERS, DEFAULT_PREFETCH = 8, 2
# A shared CPU is noisier than a card, so it gets more rounds, and shorter ones.
CPU_ROUNDS, CPU_SECONDS = 5, 2.0
SHORT_ROUND_SECONDS, CELL_SECONDS = 0.4, 12.0
ACCELERATOR_ROUNDS, ACCELERATOR_SECONDS = 3, 5.0
SENSOR_LAGS = 5  # the least that a cell is timed for, in its sensors' averaging times


def make_plan(request: Request, suite: Suite | None = None, for_speed: bool = False) -> Plan:
    """`for_speed` chooses the default size and precisions by what the CPU has instructions for."""
    suite = suite or Suite()
    chosen = [targets.resolve(name) for name in request.targets or [DEFAULT_TARGET]]
    asked = {target.name: request.changed(**suite.overrides.get(target.name, {})) for target in chosen}
    _check_combinations(list(asked.values()))
    check_shape_keys(request.shape or {}, chosen)
    for target in chosen:
        check_shape_keys((asked[target.name].shape or {}).keys() - (request.shape or {}).keys(), [target])
    places, no_accelerator = choose_places(request)
    devices = {device.id: device for place in places for device in place.devices}
    on_cpu = not all(device.accelerator for device in devices.values())
    images, options = _images(request, chosen)
    interpreters = _interpreters(request, chosen, asked)
    comparisons = [
        comparison
        for target in chosen
        for size in [usual_size(asked[target.name], target.workload, [*devices.values()], for_speed)]
        for comparison in _comparisons(
            target, asked[target.name], interpreters, places, size, images, options
        )
    ]
    known = {precision.name: precision for each in comparisons for precision in each.offered}
    recipe = read_recipe(request.recipe) if request.recipe else None
    cells: list[Cell] = []
    left_out: dict[str, None] = {}
    for number, comparison in enumerate(
        (each for each in comparisons if not suite.excludes(each.facts)), start=1
    ):
        own = asked[comparison.target.name]
        wanted = [] if recipe and not own.precision else _wanted_precisions(own, comparison, known)
        wanted = [each for each in wanted if not suite.excludes(comparison.facts | {"precision": each.name})]
        if for_speed and own.precision is None:
            emulated = _emulated_beside_native(wanted, comparison.device)
            wanted = [each for each in wanted if each not in emulated]
            left_out |= dict.fromkeys(each.name for each in emulated)
        if recipe and recipe.precision not in (each.name for each in wanted):
            wanted = [*wanted, known[spelling.choose("precision", recipe.precision, known)]]
        made = cells_of(number, comparison, wanted, request.control)
        made += [
            with_recipe(cell, recipe.keep_fp32)
            for cell in made
            if recipe and cell.precision == recipe.precision
        ]
        for cell in made:
            wires = (request.comm_precision or ()) if cell.ranks > 1 and cell.role != "control" else ()
            cells += [cell, *(compressed(cell, wire) for wire in wires if wire != cell.comm_precision)]
        check_size(len(cells))
    if not cells:
        raise UsageError("The suite's exclusions leave nothing to run.")
    own_files = {
        builder for target in chosen if target.own_file for builder in target.workload.builders.values()
    }
    return Plan(
        cells=tuple(cells),
        interpreters=interpreters,
        devices=devices,
        rounds=request.rounds or (CPU_ROUNDS if on_cpu else ACCELERATOR_ROUNDS),
        schedule=request.schedule or "auto",
        seconds=max(_seconds(request, device) for device in devices.values()),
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
        launcher=request.launcher or "local",
        nodes=request.nodes or 1,
        left_out=[*left_out],
    )


def in_short_rounds(plan: Plan, request: Request) -> Plan:
    """On a CPU, many short rounds give a narrower interval than a few long ones in the same time."""
    chosen = request.rounds or request.seconds or request.within
    on_a_card = any(device.accelerator for device in plan.devices.values())
    if chosen or on_a_card or any(cell.devices for cell in plan.cells):
        return plan
    return replace(plan, seconds=SHORT_ROUND_SECONDS, cell_seconds=CELL_SECONDS)


def _check_combinations(requests: list[Request]) -> None:
    count = sum(
        math.prod(
            len(axis or [None])
            for axis in (
                each.frameworks(),
                each.mode,
                each.batch_size,
                each.ranks,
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
    places: list[Place],
    usual: Size,
    images: dict[str, Any] | None,
    options: dict[str, ShapeValue],
) -> Iterator[Comparison]:
    frameworks, paths = request.frameworks() or (target.default_framework,), request.paths()
    environments = [name for name, each in interpreters.items() if each.framework in frameworks]
    modes, sizes = request.mode or target.workload.modes[:1], sizes_for(request, target, usual, images)
    for mode, size, name, values, place in itertools.product(
        modes, sizes, environments, itertools.product(*paths.values()), places
    ):
        yield Comparison(
            target,
            name,
            interpreters[name],
            place,
            mode,
            size,
            options | dict(zip(paths, values, strict=True)),
        )


def check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise UsageError(f"This makes over {MAX_CELLS:,} cells, the most for one run. Split it.")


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
    least = SENSOR_LAGS * device.sensor_lag_seconds
    if request.seconds and request.seconds < least:
        raise UsageError(
            f"--seconds must be at least {least:g} on {device.id}, "
            f"whose sensors average over as much as {device.sensor_lag_seconds:g} s."
        )
    return request.seconds or max(ACCELERATOR_SECONDS, least)


def _emulated_beside_native(wanted: list[Precision], device: Device) -> list[Precision]:
    """Nobody would choose an emulated format where another is native, and timing it takes longest."""
    if not any(each.format in device.native_formats for each in wanted):
        return []
    return [each for each in wanted if each.format in device.caveats]


def _wanted_precisions(
    request: Request, comparison: Comparison, known: dict[str, Precision]
) -> list[Precision]:
    if request.precision is None:
        return [
            each
            for each in comparison.offered
            if each.by_default
            and not any(device.cannot_run(each.format) for device in comparison.place.devices)
        ]
    names = {spelling.choose("precision", typed, known) for typed in request.precision}
    return [precision for name, precision in known.items() if name in names]
