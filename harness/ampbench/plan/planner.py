"""Expands a request into comparisons and cells."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from ampbench import plugins
from ampbench.devices.selection import select_device
from ampbench.errors import UsageError
from ampbench.options import spelling
from ampbench.options.declared import cluster, data, devices, serving, speed, timing, work
from ampbench.options.option import Group
from ampbench.options.request import Request
from ampbench.plan import image_folder, live_targets, scripts, targets
from ampbench.plan.cell import Cell, ImageFolder, Interpreter, Plan
from ampbench.plan.comparison import Comparison, Runtime, cells_of, compressed, why_not_on, with_recipe
from ampbench.plan.interpreters import choose_interpreters, frameworks_asked
from ampbench.plan.placement import Placement, choose_placements
from ampbench.plan.serving import pruned
from ampbench.plan.sizes import check_shape_keys, shape_axes, sizes_for, usual_size
from ampbench.plan.targets import ChosenTarget
from ampbench.protocols.device import Device
from ampbench.protocols.precision import SERVING_PRECISIONS, Precision
from ampbench.protocols.recipe import Recipe, read_recipe
from ampbench.protocols.workload import ShapeValue

DEFAULT_TIMEOUT, COMPILING_TIMEOUT = 300.0, 1800.0
MAX_CELLS = 1000
MAX_COMBINATIONS = 10_000  # before exclusions
# A shared CPU is noisier than a card, so it gets more rounds, and shorter ones.
CPU_ROUNDS, CPU_SECONDS = 5, 2.0
ACCELERATOR_ROUNDS, ACCELERATOR_SECONDS = 3, 5.0
SENSOR_LAGS = 5  # the least that a cell is timed for, in its sensors' averaging times


def make_plan(request: Request, for_speed: bool = False) -> Plan:
    """`for_speed` chooses the default size and precisions by what the CPU has instructions for."""
    chosen = scripts.chosen_targets(request)
    if any(target.owns_loop for target in chosen):
        request = scripts.without_own(request)
    asked = {target.name: request.for_workload(target.name) for target in chosen}
    for target in chosen:
        _check_own(target, asked[target.name])
    _check_combinations(list(asked.values()))
    check_shape_keys(shape_axes(request), chosen)
    for target in chosen:
        check_shape_keys(shape_axes(asked[target.name]).keys() - shape_axes(request).keys(), [target])
    placements, no_accelerator = choose_placements(_on_the_cpu_if_it_must(request, chosen, asked))
    used = {device.id: device for placement in placements for device in placement.devices}
    images, loader = _images(request, chosen)
    interpreters = _interpreters(chosen, asked)
    comparisons = [
        comparison
        for target in chosen
        for comparison in _comparisons(
            target, asked[target.name], interpreters, placements, for_speed, images, loader
        )
    ]
    runtimes = (
        (each, runtime) for each in comparisons for runtime in (each.baseline_runtime, *each.runtimes)
    )
    known = {
        precision.name: precision for each, runtime in runtimes for precision in each.offered_by(runtime)
    }
    recipe = read_recipe(path) if (path := request[work.RECIPE]) else None
    cells: list[Cell] = []
    left_out: dict[str, None] = {}
    for number, comparison in enumerate(_without_exclusions(comparisons, request), start=1):
        own, pairs = asked[comparison.target.name], []
        for runtime in comparison.runtimes:
            is_recipe_only = recipe and not own[work.PRECISION]
            wanted = [] if is_recipe_only else _wanted_precisions(own, comparison, runtime, known)
            if for_speed and not own[work.PRECISION]:
                emulated = _emulated_beside_native(wanted, comparison.device)
                wanted = [each for each in wanted if each not in emulated]
                left_out |= dict.fromkeys(each.name for each in emulated)
            if recipe and recipe.precision not in (each.name for each in wanted):
                wanted = [*wanted, known[spelling.choose("precision", recipe.precision, known)]]
            pairs += [(runtime, each) for each in wanted]
        plain = cells_of(number, comparison, pairs, bool(request[work.CONTROL]))
        cells += _with_variants(plain, recipe, request, comparison.device)
        check_size(len(cells))
    if not cells:
        raise UsageError("The suite's exclusions leave nothing to run.")
    own_files = {builder for each in chosen if each.own_file for builder in each.workload.builders.values()}
    compiles = request[speed.TUNED] or any(each[speed.COMPILE] for each in asked.values())
    on_cards = all(device.accelerator for device in used.values())
    plan = Plan(
        cells=tuple(cells),
        interpreters=interpreters,
        devices=used,
        rounds=request[timing.ROUNDS] or (ACCELERATOR_ROUNDS if on_cards else CPU_ROUNDS),
        schedule="auto",
        seconds=max(_seconds(request[timing.SECONDS], device) for device in used.values()),
        timeout=request[work.TIMEOUT] or (COMPILING_TIMEOUT if compiles else DEFAULT_TIMEOUT),
        no_accelerator=no_accelerator,
        file_digests={builder: targets.file_digest(builder) for builder in own_files},
        images=images,
        launcher=request.value(cluster.LAUNCHER),
        nodes=request.value(devices.NODES),
        left_out=[*left_out],
        formats={each.format: each.definition for each in known.values() if each.definition},
    )
    for option, value in request.items():
        plan = option.adjust(plan, value) if option.adjust else plan
    return plan


def _without_exclusions(comparisons: list[Comparison], request: Request) -> Iterator[Comparison]:
    for comparison in comparisons:
        if kept := [each for each in comparison.runtimes if not request.excludes(comparison.facts(each))]:
            yield replace(comparison, runtimes=tuple(kept))


def _on_the_cpu_if_it_must(
    request: Request, chosen: list[ChosenTarget], asked: dict[str, Request]
) -> Request:
    names = {
        name for each in chosen for name in frameworks_asked(asked[each.name]) or [each.default_framework]
    }
    must = all(plugins.frameworks[name].device_kinds == ("cpu",) for name in names)
    return request.changed(device="cpu") if must and not request[devices.DEVICE] else request


def _check_own(target: ChosenTarget, request: Request) -> None:
    name = target.name
    if name.startswith(live_targets.PREFIX):
        if request[work.PYTHON] or request[cluster.LAUNCHER] == "slurm":
            raise UsageError(
                "For python= or a cluster, put the function in a file, and give file.py:function."
            )
        if target.batch_is_fixed and request.given.keys() & {work.BATCH_SIZE.name, work.SHAPE.name}:
            raise UsageError(
                "A Task's data is already made. To vary it, give a function that makes the Task."
            )
    elif target.own_file and not request[work.PYTHON] and not targets.source_file(target.builder):
        raise UsageError(
            f"There is no module {name.partition(':')[0]} in this folder or this environment. "
            "If it is in another environment, name that with --python."
        )


def _with_variants(
    cells: list[Cell], recipe: Recipe | None, request: Request, device: Device
) -> Iterator[Cell]:
    if recipe:
        cells = cells + [
            with_recipe(cell, recipe.keep_fp32) for cell in cells if cell.precision == recipe.precision
        ]
    for cell in cells:
        yield cell
        if cell.ranks > 1 and cell.role != "control":
            wires = request[devices.COMM_PRECISION] or ()
            yield from (compressed(cell, wire) for wire in wires if wire != cell.comm_precision)
        if (
            (sparsity := request[serving.SPARSITY])
            and cell.role in ("baseline", "candidate")
            and not cell.variant
        ):
            yield pruned(cell, sparsity, device)


def _speed_axes(request: Request) -> dict[str, tuple[str, ...]]:
    return {option.name: values for option, values in request.items() if option.group is Group.SPEED}


def _check_combinations(requests: list[Request]) -> None:
    count = 0
    for each in requests:
        axes = frameworks_asked(each), each[work.MODE], each[work.BATCH_SIZE], each[devices.RANKS]
        count += math.prod(
            len(axis) for axis in (*axes, *_speed_axes(each).values(), *shape_axes(each).values()) if axis
        )
    if count > MAX_COMBINATIONS:
        raise UsageError(
            f"This makes {count:,} comparisons, and one run holds at most {MAX_CELLS:,} configurations. "
            "Split it."
        )


def _interpreters(chosen: list[ChosenTarget], asked: dict[str, Request]) -> dict[str, Interpreter]:
    needs: dict[str, set[str]] = {}
    for target in chosen:
        request = asked[target.name]
        names = {spelling.canonical(typed) for typed in request[work.PRECISION] or ()}
        for name in frameworks_asked(request) or (target.default_framework,):
            for framework in filter(None, (_baseline_of(name, target), name)):
                precisions = plugins.frameworks[framework].precisions if framework == name else ()
                packages = (each.packages for each in precisions if spelling.canonical(each.name) in names)
                needs.setdefault(framework, set()).update(
                    target.workload.packages.get(framework, ()), *packages
                )
    interpreters: dict[str, Interpreter] = {}
    for framework, needed in needs.items():
        interpreters |= choose_interpreters(framework, request[work.PYTHON] or (), tuple(sorted(needed)))
    return interpreters


def _baseline_of(framework: str, target: ChosenTarget) -> str | None:
    """The other framework that it is measured against. A target that only the engine runs has none."""
    baseline, builders = plugins.frameworks[framework].baseline, target.workload.builders
    return None if framework in builders and baseline not in builders else baseline


def _usual_mode(request: Request, target: ChosenTarget, wanted: list[Runtime]) -> str:
    """The workload's first that suits most of what was asked for."""
    typed = {spelling.canonical(each) for each in request[work.PRECISION] or ()}
    only_infers = request[serving.SPARSITY] or typed & set(map(spelling.canonical, SERVING_PRECISIONS))
    modes = [mode for mode in target.workload.modes if mode != "train" or not only_infers]
    return max(
        modes or target.workload.modes, key=lambda mode: sum(mode in each.framework.modes for each in wanted)
    )


def _comparisons(
    target: ChosenTarget,
    request: Request,
    interpreters: dict[str, Interpreter],
    placements: list[Placement],
    for_speed: bool,
    images: ImageFolder | None,
    loader: dict[str, ShapeValue],
) -> Iterator[Comparison]:
    frameworks, axes = frameworks_asked(request) or (target.default_framework,), _speed_axes(request)
    runtimes = [Runtime(*each) for each in interpreters.items()]
    wanted = [runtime for runtime in runtimes if runtime.interpreter.framework in frameworks]
    by_baseline: dict[str, list[Runtime]] = {}
    for runtime in wanted:
        other = _baseline_of(runtime.interpreter.framework, target)
        shared = next((each for each in runtimes if each.interpreter.framework == other), runtime)
        # Two builds of one engine would have the same labels, so each has a comparison of its own.
        is_one_build = runtime.environment == runtime.interpreter.framework
        by_baseline.setdefault((shared if is_one_build else runtime).environment, []).append(runtime)
    usual = usual_size(
        request, target.workload, [each for place in placements for each in place.devices], for_speed
    )
    for mode, size, group, values, placement in itertools.product(
        request[work.MODE] or [_usual_mode(request, target, wanted)],
        sizes_for(request, target, usual, images),
        by_baseline.values(),
        itertools.product(*axes.values()),
        placements,
    ):
        other = _baseline_of(group[0].interpreter.framework, target)
        baseline = next((each for each in runtimes if each.interpreter.framework == other), group[0])
        options = loader | dict(zip(axes, values, strict=True))
        if mode == "generate":
            options["new_tokens"] = request.value(serving.NEW_TOKENS)
        yield Comparison(target, tuple(group), baseline, placement, mode, size, options)


def check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise UsageError(f"This makes over {MAX_CELLS:,} configurations, the most for one run. Split it.")


def _images(request: Request, chosen: list[ChosenTarget]) -> tuple[ImageFolder | None, dict[str, ShapeValue]]:
    """What --data holds, and the options of its loader."""
    if (folder := request[data.DATA]) is None:
        if any(option.group is Group.DATA for option, _ in request.items()):
            raise UsageError("--workers and --prefetch are for the loader of --data, which is not given.")
        return None, {}
    if other := next((target for target in chosen if not target.workload.takes_images), None):
        usable = ", ".join(name for name, each in plugins.workloads.items() if each.takes_images)
        raise UsageError(f"--data cannot feed {other.name}. It is for the image workloads: {usable}.")
    facts, paths, _ = image_folder.survey(folder)
    image_folder.check_first(paths)
    workers = request[data.WORKERS]
    if workers is None:
        workers = min(int(select_device("cpu")[0].facts["cores"]), data.MOST_DEFAULT_WORKERS)
    return facts, {"workers": workers, "prefetch": request.value(data.PREFETCH)}


def _seconds(asked: float | None, device: Device) -> float:
    if not device.accelerator:
        return asked or CPU_SECONDS
    least = SENSOR_LAGS * device.sensor_lag_seconds
    if asked and asked < least:
        raise UsageError(
            f"--seconds must be at least {least:g} on {device.id}, "
            f"whose sensors average over as much as {device.sensor_lag_seconds:g} s."
        )
    return asked or max(ACCELERATOR_SECONDS, least)


def _emulated_beside_native(wanted: list[Precision], device: Device) -> list[Precision]:
    """Nobody would choose an emulated format where another is native, and timing it takes longest."""
    if not any(each.format in device.native_formats for each in wanted):
        return []
    return [each for each in wanted if each.format in device.caveats]


def _wanted_precisions(
    request: Request, comparison: Comparison, runtime: Runtime, known: dict[str, Precision]
) -> list[Precision]:
    if typed := request[work.PRECISION]:
        names = {spelling.choose("precision", each, known) for each in typed}
        wanted = [precision for name, precision in known.items() if name in names]
    else:
        wanted = [
            each
            for each in comparison.offered_by(runtime)
            if each.by_default
            and not any(
                why_not_on(device, each.format, each.definition) for device in comparison.placement.devices
            )
        ]
    return [
        each for each in wanted if not request.excludes(comparison.facts(runtime) | {"precision": each.name})
    ]
