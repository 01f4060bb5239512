"""What a reader must know before relying on a comparison's figures."""

from collections.abc import Iterator

from ampbench.analysis import figures
from ampbench.analysis.summary import Row
from ampbench.plan.cell import Plan
from ampbench.text import counted, listed


def trustworthy(row: Row) -> bool:
    """Whether the cell did the work that it was timed for. Only such a cell is ever recommended."""
    return bool(row["status"] == "ok" and row["finite"] and 2 * row["skipped_steps"] < row["steps"])


def notes_on(rows: list[Row], plan: Plan) -> list[str]:
    """Cells with the same note share one line."""
    cells = {cell.cell_id: cell for cell in plan.cells}
    device = plan.devices[rows[0]["device"]]
    shared: dict[str, list[str]] = {}
    for row in rows:
        cell = cells[row["cell_id"]]
        for note in _cell_notes(row, cell.batch_size, device.caveats.get(cell.format)):
            shared.setdefault(note, []).append(row["precision"])
    return [f"{listed(precisions)}: {note}" for note, precisions in shared.items()]


def _cell_notes(row: Row, planned_batch: int, caveat: str | None) -> Iterator[str]:
    if row["status"] != "ok":
        yield f"{row['status']}. {row['reason']}"
        return
    if not row["finite"]:
        what = "loss" if row["mode"] == "train" else "output"
        yield f"the {what} was NaN or infinite while being timed, so the speed is of no use."
    if row["skipped_steps"]:
        yield (
            f"the loss scaler skipped {row['skipped_steps']:,} of {counted(row['steps'], 'timed step')}. "
            "A skipped step updates no weight, and takes less time."
        )
    if row["batch_size"] != planned_batch:
        yield (
            f"the data came in batches of {row['batch_size']}, not the {planned_batch} asked for, "
            "and is counted as it came. If samples lie along another axis, set Task(batch_axis=...)."
        )
    if row["throttle_reasons"]:
        yield f"the device's clocks were held back at times ({row['throttle_reasons']})."
    if caveat:
        yield f"{caveat}, so expect no gain here."
    if row["role"] == "control" and row["speedup_low"] is not None:
        measured = figures.ratio_with_interval(row["speedup"], row["speedup_low"], row["speedup_high"])
        if row["speedup_low"] <= 1 <= row["speedup_high"]:
            yield f"no measurable difference from the baseline, {measured}. That is the noise floor."
        else:
            yield (
                f"the baseline differs from itself, by {measured}. Distrust differences of that size, "
                "and try more --rounds or a quieter machine."
            )
