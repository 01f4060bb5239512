"""What a reader must know before relying on a comparison's figures."""

from collections.abc import Iterable, Iterator

from ampbench.analysis import clocks, figures, steadiness
from ampbench.analysis.frames import Row
from ampbench.text import counted, listed

SLOW_FIRST_RUN = 1.3


def trustworthy(row: Row) -> bool:
    """Whether the cell did the work that it was timed for. Only such a cell is ever recommended."""
    if row["status"] != "ok" or row["finite"] is False or row.get("numerics") == "broken":
        return False
    return not row["steps"] or bool(2 * row["skipped_steps"] < row["steps"])


def notes_on(rows: list[Row]) -> list[str]:
    return shared_lines((row, note) for row in rows for note in _cell_notes(row))


def shared_lines(remarks: Iterable[tuple[Row, str | None]]) -> list[str]:
    """Cells with the same remark share one line."""
    shared: dict[str, list[str]] = {}
    for row, remark in remarks:
        if remark:
            shared.setdefault(remark, []).append(row["precision"])
    return [f"{listed(precisions)}: {remark}" for remark, precisions in shared.items()]


def _cell_notes(row: Row) -> Iterator[str]:
    if row["status"] != "ok":
        yield f"{row['status']}. {row['reason']}"
        if finding := row["finding"]:
            known = finding["message"] in row["reason"] or finding["id"] == "import-failed"
            yield f"[{finding['id']}] {'' if known else finding['message'] + ' '}{finding['remedy']}"
        return
    if row["finite"] is False and row["numerics"] != "broken":
        what = "loss" if row["mode"] == "train" else "output"
        yield f"the {what} was NaN or infinite, so its figures are of no use."
    if row["skipped_steps"] and row["throughput"]:
        yield (
            f"the loss scaler skipped {row['skipped_steps']:,} of {counted(row['steps'], 'timed step')}. "
            "A skipped step updates no weight, and takes less time."
        )
    if row["batch_size"] not in (row["planned_batch"], None):
        yield (
            f"the data came in batches of {row['batch_size']}, not the {row['planned_batch']} asked for, "
            "and is counted as it came. If samples lie along another axis, set Task(batch_axis=...)."
        )
    yield from steadiness.warnings(row)
    if row.get("audited_compiled") is False and row["framework"] != "jax":
        yield "it was audited uncompiled. The compiled step was checked only for NaN and infinity."
    if row.get("spilled_bytes"):
        yield (
            f"it held {figures.size(row['spilled_bytes'])} more than the card has. That spills into the "
            "host's memory, as under WSL and Windows, and is slow: distrust any speed-up that involves "
            "it, and lower --batch-size."
        )
    if clocks.is_worth_a_note(row):
        yield f"the device's clocks were held back at times ({row['throttle_reasons']})."
    if (
        row.get("later_wall_seconds")
        and row["first_wall_seconds"] > SLOW_FIRST_RUN * row["later_wall_seconds"]
    ):
        yield (
            f"the first run took {figures.duration(row['first_wall_seconds'])} and later ones "
            f"{figures.duration(row['later_wall_seconds'])}, as when caches fill. Watch it again."
        )
    if row["role"] == "control" and row["speedup_low"] is not None:
        measured = figures.ratio_with_interval(row["speedup"], row["speedup_low"], row["speedup_high"])
        if row["speedup_low"] <= 1 <= row["speedup_high"]:
            yield f"no measurable difference from the baseline, {measured}. That is the noise floor."
        else:
            yield (
                f"the baseline differs from itself, by {measured}. Distrust differences of that size, "
                "and try more --rounds or a quieter machine."
            )
