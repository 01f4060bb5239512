"""`--tuned`: tries each speed option against the best so far, then measures the winners afresh."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ampbench import plugins
from ampbench.decoding import decode
from ampbench.options.declared.work import BATCH_SIZE, TARGETS
from ampbench.options.request import Request
from ampbench.plan import targets
from ampbench.plan.cell import SEARCH, SPLIT, Cell, Plan
from ampbench.plan.comparison import regrouped
from ampbench.plan.planner import check_size
from ampbench.protocols.speed_options import ACCELERATOR_ONLY, PROCESS_OPTIONS, SWITCH
from ampbench.text import anonymous, slug

if TYPE_CHECKING:
    from ampbench.analysis.result import CellResult

WINNERS = "tuned"  # the stage of each precision's best cell
KEEPING_GAIN = 1.02
BATCH = "batch_size"
DOUBLINGS = 3
# Compilation is last, so that it is paid for only once. Each option is listed under its part of the gain.
ORDER = {
    "layout": "layout",
    "fused_optimizer": "other paths",
    "fused_attention": "other paths",
    "pinned": "other paths",
    "keep_freed_memory": "other paths",
    BATCH: "batch size",
    "compile": "compilation",
}
Results = Mapping[str, "CellResult"]  # by cell


@dataclass(frozen=True)
class Series:
    """One plain comparison, and the changes to try on each of its cells."""

    cells: list[Cell]
    changes: list[tuple[str, str]]


class Search(NamedTuple):
    kept: dict[str, Cell]  # the best cell after each part of the gain, from the plain one on
    throughput: float
    trial: list[Cell]  # the next one, if the search is not over

    @property
    def winner(self) -> Cell:
        return [*self.kept.values()][-1]


def plan_search(plan: Plan, request: Request) -> Plan:
    series = []
    for name, cells in plan.comparisons().items():
        plain = [replace(cell, series=name, audit_batch_size=cell.batch_size) for cell in cells]
        series.append(asdict(Series(plain, list(_changes(cells[0], plan, request)))))
    device = plan.devices[plan.cells[0].device]
    sizes = request[BATCH_SIZE]
    cap = None if device.accelerator or sizes else device.memory_bytes // 2
    return _grown(replace(plan, cells=(), study_options={"tuned": series}, memory_cap=cap), {})


def is_searched(plan: Plan) -> bool:
    return "tuned" in plan.study_options


def is_kept(trial: "CellResult") -> bool:
    return (
        trial.trustworthy
        and trial.speedup.value >= KEEPING_GAIN
        and trial.batch_size == trial.cell.batch_size
    )


def extend(plan: Plan, folder: Path) -> Plan:
    from ampbench.analysis.results import Analysis
    from ampbench.store.stored_run import StoredRun

    return _grown(plan, Analysis(StoredRun(folder)).results)


def _changes(cell: Cell, plan: Plan, request: Request) -> Iterator[tuple[str, str]]:
    """What is worth trying. Whatever the user has set stays as it is."""
    target = next(
        targets.resolve(name) for name in request.value(TARGETS) if anonymous(name) == cell.workload
    )
    offered = {**plugins.frameworks[cell.framework].speed_options, **dict.fromkeys(PROCESS_OPTIONS, SWITCH)}
    useless = {
        "layout": not (target.workload.takes_images or target.workload.takes_name or target.own_file),
        "fused_optimizer": cell.mode != "train",
        "fused_attention": not (target.workload.attends or target.own_file),
        "pinned": not target.own_file,
        "keep_freed_memory": not plan.devices[cell.device].on_host,
    }
    for name in ORDER:
        if name == BATCH and not request[BATCH_SIZE]:
            yield from [(BATCH, "double")] * DOUBLINGS
        for value in () if name in cell.options or useless.get(name) else offered.get(name, ())[1:]:
            if plan.devices[cell.device].accelerator or (name, value) not in ACCELERATOR_ONLY:
                yield name, value


def _grown(plan: Plan, results: Results) -> Plan:
    more, searching = [], False
    finished = {cell.series for cell in plan.cells if cell.stage == WINNERS}
    for series in decode(plan.study_options["tuned"], list[Series]):
        if series.cells[0].series not in finished:
            searches = [_search(cell, series.changes, results) for cell in series.cells]
            trials = [cell for search in searches for cell in search.trial]
            more += trials or _finals(searches)
            searching |= bool(trials)
    check_size(len(plan.cells) + len(more))
    return replace(plan, cells=(*plan.cells, *more), growing=searching)


def _search(plain: Cell, changes: list[tuple[str, str]], results: Results) -> Search:
    """Replays the trials so far, so that a resumed run goes the same way."""
    kept, best, throughput, exhausted = {"": plain}, plain, 0.0, set()
    for number, (name, value) in enumerate(() if plain.unsupported else changes, start=1):
        if name in exhausted:
            continue
        if name == BATCH:
            changed, what = replace(best, batch_size=2 * best.batch_size), f"batch {2 * best.batch_size}"
        else:
            changed, what = replace(best, options=best.options | {name: value}), f"{name}={value}"
        pair = [
            replace(best, cell_id="best", role="baseline"),
            replace(changed, cell_id="changed", role="candidate", variant=what),
        ]
        pair = [replace(cell, baseline_id="best", reference_id=None, stage=SEARCH) for cell in pair]
        trial = regrouped(pair, f"{plain.series}-{slug(plain.precision)}-trial-{number}")
        if trial[0].cell_id not in results:
            return Search(kept, throughput, trial)
        before, after = (results[cell.cell_id] for cell in trial)
        if not before.ran:
            break
        if is_kept(after):
            best = kept[ORDER[name]] = changed
        elif name == BATCH:
            exhausted.add(name)
        throughput = (after if is_kept(after) else before).throughput.value if before.timing.finite else 0
    return Search(kept, throughput, [])


def _finals(searches: list[Search]) -> list[Cell]:
    """The winners against each other; then, in rounds of their own, each step of the way to the best."""
    baseline = searches[0]
    series = baseline.winner.series
    winners = regrouped([replace(search.winner, stage=WINNERS) for search in searches], f"{series}-tuned")
    running = [search for search in searches if not search.winner.unsupported]
    candidates = [search for search in running if search.winner.role == "candidate"]
    best = max(candidates, key=lambda search: search.throughput, default=baseline)
    references = [search.kept[""] for search in running if search.winner.role == "reference"]
    amp = [] if best is baseline else [best.kept[""]]
    chains = [[baseline.kept[""], *references, *amp, *_steps(best)]]
    if best is not baseline and baseline.throughput > best.throughput:
        chains.append([baseline.kept[""], *_steps(baseline)])
    split = [baseline.kept[""]]
    for chain in chains:
        split += [replace(cell, reference_id=before.cell_id) for before, cell in pairwise(chain)]
    split = regrouped([replace(cell, stage=SPLIT) for cell in split], f"{series}-split")
    return winners + split if len(split) > 1 and baseline in running else winners


def _steps(search: Search) -> list[Cell]:
    return [
        replace(cell, cell_id=f"{cell.cell_id}-{part}", role="candidate", variant=part)
        for part, cell in search.kept.items()
        if part
    ]
