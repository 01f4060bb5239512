"""A cell's speed and memory, in words that claim no more than the rounds show."""

from ampbench import figures
from ampbench.analysis.estimate import Estimate
from ampbench.analysis.readings import HOST_METERS
from ampbench.analysis.result import CellResult, Readings

VERBS = {"train": "trains", "infer": "infers", "solve": "solves", "generate": "generates"}
SAME_MEMORY = 0.03


def tone(speedup: Estimate) -> str:
    if speedup.is_clear_gain:
        return "gain"
    return "loss" if speedup.is_clear_loss else "neutral"


def pace(result: CellResult) -> str:
    if result.cell.mode == "solve":
        return f"solves in {figures.duration(1 / result.throughput.value)}"
    return (
        f"{VERBS.get(result.cell.mode, 'runs')} at {figures.significant(result.throughput.value)} "
        f"{result.cell.unit}/s"
    )


def sentence(result: CellResult, results: list[CellResult]) -> str:
    baseline, verb = results[0], VERBS.get(result.cell.mode, "runs")
    claims, memory = not result.speedup.shows_no_difference, _memory(result.readings, baseline.readings)
    text = f"{result.label} {verb if claims else 'shows'} {_against(result.speedup, baseline.label)}{memory}"
    reference = next((each for each in results if each.cell.cell_id == result.cell.reference_id), None)
    if reference and reference.trustworthy:
        ratio = result.timing.reference_speedup
        if ratio.shows_no_difference:
            text += f", and shows {_against(ratio, reference.label)}"
        else:
            text += f", and {'' if claims else verb + ' '}{_against(ratio, reference.label)}"
    return text + (
        ". One round gives no interval, so this may be noise." if result.timing.rounds == 1 else "."
    )


def in_brief(result: CellResult) -> str:
    """For a table that puts comparisons side by side."""
    if not result.ran or not result.throughput:
        return "broken" if result.ran else result.outcome.status
    text, is_baseline = figures.significant(result.throughput.value), result.cell.role == "baseline"
    if not result.trustworthy:
        return f"{text} (wrong numbers)"
    if result.did_not_engage:
        return f"{text} ({'not true fp32' if is_baseline else 'not engaged'})"
    if is_baseline or not result.speedup:
        return text
    gain = (
        "no clear difference" if result.speedup.shows_no_difference else figures.times(result.speedup.value)
    )
    return f"{text} ({gain})"


def _against(ratio: Estimate, other: str) -> str:
    if ratio.shows_no_difference:
        return f"no measurable difference in speed from {other} ({figures.ratio(ratio)[1]})"
    figure, interval = figures.ratio(ratio if ratio.value >= 1 else ratio.inverted())
    return f"{figure}x {'faster' if ratio.value >= 1 else 'slower'} than {other}" + (
        f" ({interval})" if interval else ""
    )


def _memory(own: Readings, baseline: Readings) -> str:
    if (
        not own.peak_memory_bytes
        or not baseline.peak_memory_bytes
        or own.memory_meter != baseline.memory_meter
    ):
        return ""
    change = own.peak_memory_bytes / baseline.peak_memory_bytes - 1
    # RSS includes the interpreter and its libraries, which no precision shrinks.
    memory = "process memory" if own.memory_meter in HOST_METERS.values() else "memory"
    if abs(change) < SAME_MEMORY:
        return f" in about the same {memory}"
    return f" in {abs(change):.0%} {'less' if change < 0 else 'more'} {memory}"
