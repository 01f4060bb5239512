"""What the experiments conclude, what could not be tested, and where a step's time and memory go."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from matplotlib.axes import Axes

from ampbench import figures
from ampbench.analysis.result import CellResult
from ampbench.figures import duration, flops
from ampbench.report.plots.style import Plot, colour, lines_frame, panelled
from ampbench.report.tables.comparison import Column, column
from ampbench.report.tables.meanings import MEANINGS
from ampbench.report.view import View
from ampbench.report.wording.answer import Answer, Conclusion, Step
from ampbench.report.wording.next_steps import remedies
from ampbench.report.wording.reasons import Reason, main_cause, reasons
from ampbench.studies.explain.results import Breakdown, ExplainAnalysis
from ampbench.text import listed

LITTLE_GAIN = 1.1
EXPERIMENTS = {
    "drain_loader": "the loader alone",
    "loader_alone": "the loader alone",
    "cached": "cached batches",
    "peaks": "a large matmul and convolution",
    "profile": "the operators' times",
    "threads": "the thread count",
    "double_batch": "a doubled batch",
    "halve_batch": "a halved batch",
    "padding": "padded sizes",
    "memory": "the memory's split",
    "casts": "the casts' sizes",
}
# Paul Tol's muted palette, which shares no colour with the precisions'.
PART_COLOURS = ("#332288", "#88ccee", "#cc6677", "#44aa99", "#ddcc77", "#aa4499")
LINE_INCHES = 0.36
TIME = (
    "Operators' shares come from the framework's profiler. Host is the time in which none ran. "
    "Waiting for input is the live step less the step on cached batches."
)
FLOPS = (
    "The outline is the better of a large matmul and a large convolution in that precision. The model's "
    "count covers its matmuls, convolutions and attention, with a backward pass as twice a forward one."
)
MEMORY = "Counted from the tensors' sizes. Workspaces, and the framework itself, come on top."


class ExplainView(View):
    analysis: ExplainAnalysis
    meanings = MEANINGS | {
        "Waiting": "The part of a step spent waiting for the data loader.",
        "Host": "The part of a step in which no operator ran: Python, and kernel launches.",
        "Matmuls": "The part of a step spent in matmuls and attention.",
        "Convolutions": "The part of a step spent in convolutions.",
        "Casts": "The part of a step spent converting between formats.",
        "Other": "The part of a step spent in all other operators.",
        "Achieved": "The model's arithmetic rate.",
        "Peak": "The rate of one large matmul or convolution in this precision, measured on this device.",
    }

    def on_causes(self, results: list[CellResult], causes: list[Reason]) -> str:
        main, ran = main_cause(results, causes), [result for result in results if result.ran]
        if not ran:
            return ""
        if results[0].cell.ranks > 1:
            main = main or _on_communication(results, causes)
            return f"{main} The other causes are tested in the run's single process."
        if main:
            return main
        if causes or self._untested(results) or not all(self._breakdown(result).peak_flops for result in ran):
            return "No cause was confirmed, but not every experiment could be made."
        candidates = (result for result in ran if result.cell.role == "candidate")
        if lagging := [result.label for result in candidates if not result.speedup.value >= LITTLE_GAIN]:
            return f"No experiment found why {listed(lagging)} gained little. See where a step's time goes."
        return "Nothing is holding this back: no experiment found a cause."

    def notes(self, results: list[CellResult]) -> list[str]:
        return super().notes(results) + self._untested(results)

    def column_groups(self, results: list[CellResult], everything: bool) -> list[list[Column]]:
        def part(name: str) -> Column:
            return column(
                name.capitalize(),
                lambda result: (self._breakdown(result).step_split or {}).get(name),
                duration,
            )

        splits = [split for result in results if (split := self._breakdown(result).step_split)]
        own = [part(name) for name in (splits[0] if splits else ()) if any(split[name] for split in splits)]
        if any(self._breakdown(result).peak_flops for result in results):
            own.append(column("Achieved", lambda result: result.timing.achieved_flops, flops))
            own.append(column("Peak", lambda result: self._breakdown(result).peak_flops, flops))
        *groups, details = super().column_groups(results, everything)
        return [*groups, own, details]

    def plots(self) -> Iterator[Plot]:
        return step_plots(self.answers, self._breakdown)

    def conclude(self, results: list[CellResult]) -> Conclusion:
        found = super().conclude(results)
        return found._replace(verdict=f"{found.verdict} {self.on_causes(results, reasons(results))}".strip())

    def next_steps(self, results: list[CellResult]) -> list[Step]:
        if main := next((reason for reason in reasons(results) if reason.confirmed), None):
            measuring = self.commands.for_cells("run", results[1:] or results)
            first = Step(f"{main.remedy} After any change, measure again:", measuring)
            return [first, *remedies(results, self.commands)]
        done_already = [self.commands.for_cells("explain", [result]) for result in results]
        steps = [step for step in super().next_steps(results) if step.code not in done_already]
        return steps or [self._with_larger_batches(results[1:])]

    def _with_larger_batches(self, results: list[CellResult]) -> Step:
        cell, command = results[0].cell, self.commands.for_cells
        if cell.target.owns_loop:
            return Step("Raise the script's batch size, and measure again:", command("run", results))
        if cell.devices or cell.is_pruned or self.plan.launcher == "slurm":  # which sweep cannot take
            sizes = [2 * cell.batch_size, 4 * cell.batch_size]
            return Step("Try larger batches:", command("run", results, batch_size=sizes))
        return Step("Try larger batches:", command("sweep", results, batch_size=None))

    def _breakdown(self, result: CellResult) -> Breakdown:
        return self.analysis.own_columns(result) or Breakdown()

    def _untested(self, results: list[CellResult]) -> list[str]:
        by_reason: dict[str, dict[str, None]] = {}
        for result in results:
            for name, reason in (self._breakdown(result).experiment_failures or {}).items():
                by_reason.setdefault(reason, {})[EXPERIMENTS.get(name, name)] = None
        return [f"Not tested: {listed(names)}. {reason}" for reason, names in by_reason.items()]


def _on_communication(results: list[CellResult], causes: list[Reason]) -> str:
    lost = any(result.outcome.status not in ("ok", "unsupported") for result in results)
    if lost or any(reason.id == "communication-bound" for reason in causes):
        return "Whether communication is the limit is not settled."
    return "Communication is not the limit."


def step_plots(answers: list[Answer], breakdown: Callable[[CellResult], Breakdown]) -> Iterator[Plot]:
    rates = "Arithmetic achieved, against the device's measured peak"
    times = partial(_split, unit="ms a step", scale=1e3, write=figures.duration)
    sizes = partial(_split, unit="MiB", scale=2**-20, write=figures.size)
    for name, title, caption, part, draw in (
        ("step-time", "Where a step's time goes", TIME, "step_split", times),
        ("flops", rates, FLOPS, "peak_flops", partial(_flops)),
        ("memory-split", "What a training step holds", MEMORY, "memory_split", sizes),
    ):
        panels = []
        for answer in answers:
            values = ((result, getattr(breakdown(result), part)) for result in answer.results)
            if lines := [(result, value) for result, value in values if value]:
                panels.append((answer, lines))
        yield from panelled(
            name, title, caption, panels, draw, lambda lines: max(1.4, LINE_INCHES * (len(lines) + 1))
        )


def _split(
    ax: Axes,
    lines: Sequence[tuple[CellResult, Mapping[str, float]]],
    unit: str,
    scale: float,
    write: Callable[[float], str],
) -> None:
    ends = [0.0] * len(lines)
    for part, shade in zip(lines[0][1], PART_COLOURS, strict=False):
        widths = [scale * split[part] for _, split in lines]
        if any(widths):
            ax.barh(range(len(lines)), widths, 0.66, left=ends, color=shade, label=part)
        ends = [end + width for end, width in zip(ends, widths, strict=True)]
    for line, end in enumerate(ends):
        ax.annotate(write(end / scale), (end, line), (6, 0), textcoords="offset points", va="center")
    lines_frame(ax, [result.label for result, _ in lines], 1.25 * max(ends), unit)


def _flops(ax: Axes, lines: list[tuple[CellResult, float]]) -> None:
    most = max(max(peak, result.timing.achieved_flops or 0) for result, peak in lines)
    unit, scale = ("TFLOP/s", 1e-12) if most >= 1e12 else ("GFLOP/s", 1e-9)
    for line, (result, peak) in enumerate(lines):
        achieved, shade = result.timing.achieved_flops or 0, colour(result.label)
        ax.barh(line, scale * peak, 0.66, fill=False, edgecolor=shade)
        ax.barh(line, scale * achieved, 0.66, color=shade)
        text = (f"{figures.percent(achieved / peak)} of " if achieved else "") + figures.flops(peak)
        end = scale * max(peak, achieved)
        ax.annotate(text, (end, line), (6, 0), textcoords="offset points", va="center")
    lines_frame(ax, [result.label for result, _ in lines], 1.9 * scale * most, unit)
