"""Held-out accuracy and time to a target, over seeds. Each seed is a round."""

import pandas as pd

from ampbench.analysis import figures
from ampbench.analysis.frames import Row
from ampbench.analysis.intervals import Estimate, mean
from ampbench.text import counted


def final_accuracies(epochs: pd.DataFrame) -> "pd.Series[float]":
    return epochs.groupby("round")["accuracy"].last()


def with_elapsed(epochs: pd.DataFrame) -> pd.DataFrame:
    return epochs.assign(elapsed=epochs.groupby(["cell_id", "round"])["seconds"].cumsum())


def convergence(epochs: pd.DataFrame, baseline: pd.DataFrame | None, target: float) -> Row:
    accuracies = final_accuracies(epochs)
    accuracy = mean(accuracies)
    elapsed = with_elapsed(epochs)
    arrivals = elapsed[elapsed["accuracy"] >= target].groupby("round").first()
    found = {
        **Estimate(*(None if each is None else min(max(each, 0), 1) for each in accuracy)).named("accuracy"),
        "rounds": len(accuracies),
        "seeds_at_target": len(arrivals),
        "steps": epochs["steps"].sum(),
        "skipped_steps": epochs["skipped_steps"].sum(),
        "finite": bool(epochs["finite"].all()),
    }
    # A time from only the seeds that arrived would flatter the cell.
    if len(arrivals) == len(accuracies):
        found |= {
            "seconds_to_target": arrivals["elapsed"].median(),
            "epochs_to_target": arrivals["epoch"].median(),
        }
    if baseline is not None and not baseline.empty:
        found |= mean((accuracies - final_accuracies(baseline)).dropna()).named("accuracy_change")
    return found


def accuracy_text(row: Row) -> str:
    interval = (
        ""
        if row["accuracy_low"] is None
        else f" ({100 * row['accuracy_low']:.1f} to {100 * row['accuracy_high']:.1f})"
    )
    return f"{row['accuracy']:.1%}{interval}"


def change_text(row: Row) -> str:
    change, low, high = (row[f"accuracy_change{part}"] for part in ("", "_low", "_high"))
    return f"{100 * change:+.1f}" + ("" if low is None else f" ({100 * low:+.1f} to {100 * high:+.1f})")


def sentence(row: Row, baseline: Row, target: float) -> str:
    text = f"{row['precision']} ends at {accuracy_text(row)} held-out accuracy"
    if row["accuracy_change_low"] is not None:
        if row["accuracy_change_low"] <= 0 <= row["accuracy_change_high"]:
            text += f", no measurable difference from {baseline['precision']}"
        else:
            side = "above" if row["accuracy_change"] > 0 else "below"
            text += f", {abs(100 * row['accuracy_change']):.1f} points {side} {baseline['precision']}"
    goal = f"{100 * target:g}%"
    if row["seconds_to_target"] is not None:
        return f"{text}, and reaches {goal} in {figures.significant(row['seconds_to_target'], 2)} s."
    if not row["seeds_at_target"]:
        return f"{text}, and never reaches {goal}."
    return (
        f"{text}, and reaches {goal} with only {row['seeds_at_target']} of {counted(row['rounds'], 'seed')}."
    )
