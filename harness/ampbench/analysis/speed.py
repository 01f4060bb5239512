"""A cell's speed and memory in a sentence that claims no more than the rounds show."""

from ampbench.analysis import figures
from ampbench.analysis.frames import Row
from ampbench.analysis.notes import trustworthy
from ampbench.analysis.timing import HOST_METERS

VERBS = {"train": "trains", "infer": "infers", "solve": "solves", "run": "runs"}
SAME_MEMORY = 0.03


def tone(row: Row) -> str:
    if row["speedup_low"] is None or row["speedup_low"] <= 1 <= row["speedup_high"]:
        return "neutral"
    return "gain" if row["speedup"] > 1 else "loss"


def pace(row: Row) -> str:
    if row["throughput"] is None:
        return f"takes {figures.duration(row['wall_seconds'])}"
    if row["mode"] == "solve":
        return f"solves in {figures.duration(1 / row['throughput'])}"
    return f"{VERBS[row['mode']]} at {figures.significant(row['throughput'])} samples/s"


def sentence(row: Row, rows: list[Row]) -> str:
    baseline, verb = rows[0], VERBS[row["mode"]]
    speed, claims = _against(row, "speedup", baseline["precision"])
    text = f"{row['precision']} {verb if claims else 'shows'} {speed}{_memory(row, baseline)}"
    reference = next((other for other in rows if other["cell_id"] == row["reference_id"]), None)
    if reference and trustworthy(reference):
        speed, differs = _against(row, "reference_speedup", reference["precision"])
        text += f", and {speed}" if differs and claims else f", and {verb if differs else 'shows'} {speed}"
    return text + (". One round gives no interval, so this may be noise." if row["rounds"] == 1 else ".")


def _against(row: Row, column: str, other: str) -> tuple[str, bool]:
    """The phrase, and whether it claims a difference."""
    value, low, high = row[column], row[f"{column}_low"], row[f"{column}_high"]
    if low is not None and low <= 1 <= high:
        return f"no measurable difference in speed from {other} ({figures.ratio(value, low, high)[1]})", False
    direction = "faster" if value >= 1 else "slower"
    if value < 1:
        value, low, high = 1 / value, high and 1 / high, low and 1 / low
    figure, interval = figures.ratio(value, low, high)
    return f"{figure}x {direction} than {other}" + (f" ({interval})" if interval else ""), True


def _memory(row: Row, baseline: Row) -> str:
    if not row["memory_meter"] or row["memory_meter"] != baseline["memory_meter"]:
        return ""
    change = row["peak_memory_bytes"] / baseline["peak_memory_bytes"] - 1
    # RSS includes the interpreter and its libraries, which no precision shrinks.
    memory = "process memory" if row["memory_meter"] in HOST_METERS.values() else "memory"
    if abs(change) < SAME_MEMORY:
        return f" in about the same {memory}"
    return f" in {abs(change):.0%} {'less' if change < 0 else 'more'} {memory}"
