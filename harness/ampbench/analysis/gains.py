"""Splits a tuned run's total gain into factors, each measured against the step before it."""

from typing import NamedTuple

from ampbench.analysis import figures
from ampbench.analysis.frames import Row
from ampbench.analysis.notes import trustworthy
from ampbench.text import listed

KEEPING_GAIN = 1.02
PARTS = ("layout", "compilation", "batch size")


class Factor(NamedTuple):
    name: str
    gain: tuple[float, float | None, float | None]
    row: Row


def kept(row: Row) -> bool:
    """Whether a search's trial won."""
    return (
        trustworthy(row)
        and (row.get("speedup") or 0) >= KEEPING_GAIN
        and row["batch_size"] == row["planned_batch"]
    )


def chains(rows: list[Row]) -> list[list[Factor]]:
    """From the plain baseline to each winner, the fastest first. One with a failed step is left out."""
    by_id, followed = {row["cell_id"]: row for row in rows}, {row["reference_id"] for row in rows}
    found = []
    for row in (row for row in rows[1:] if row["cell_id"] not in followed):
        steps = [row]
        while steps[0]["reference_id"] != rows[0]["cell_id"]:
            steps.insert(0, by_id[steps[0]["reference_id"]])
        if all(step["reference_speedup"] and trustworthy(step) for step in steps):
            found.append([_factor(step) for step in steps])
    return sorted(found, key=lambda chain: -chain[-1].row["speedup"])


def sentence(chain: list[Factor], baseline: Row) -> str:
    last = chain[-1].row
    total = figures.ratio_with_interval(last["speedup"], last["speedup_low"], last["speedup_high"])
    factors = listed(f"{factor.name} {figures.ratio_with_interval(*factor.gain)}" for factor in chain)
    unused = [part for part in PARTS if part not in {factor.name for factor in chain}]
    return (
        f"Tuned {last['precision'].partition(' ')[0]} runs at {total} the speed of plain "
        f"{baseline['precision']}: "
        f"{factors}." + (f" No change of {listed(unused, 'or')} was kept." if unused else "")
    )


def _factor(row: Row) -> Factor:
    name = row["variant"] or ("TF32" if row["role"] == "reference" else "AMP")
    return Factor(
        name, (row["reference_speedup"], row["reference_speedup_low"], row["reference_speedup_high"]), row
    )
