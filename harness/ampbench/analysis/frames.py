"""Reads tables row by row and cell by cell."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

Row = dict[str, Any]


def records(table: pd.DataFrame) -> list[Row]:
    """Each row with only the fields that it has."""
    return [{name: value for name, value in row.items() if value is not None} for row in rows(table)]


def rows(summary: pd.DataFrame) -> list[Row]:
    """As plain Python values, with None for what is missing."""
    return list(summary.astype(object).where(summary.notna(), None).to_dict("records"))


def comparisons(summary: pd.DataFrame) -> Iterator[list[Row]]:
    """Each comparison's rows, the baseline first. Here `precision` is a label, with any variant in it."""
    grouped: dict[str, list[Row]] = {}
    for row in rows(summary):
        row["precision"] += f" + {row['variant']}" * bool(row["variant"])
        grouped.setdefault(row["comparison_id"], []).append(row)
    yield from grouped.values()


def is_amp(row: Row) -> bool:
    """Whether it is meant to win by its precision, which the baseline with compressed gradients is not."""
    return bool(row["role"] == "candidate" and row["uncompressed_id"] != row["baseline_id"])


class ByCell:
    def __init__(self, table: pd.DataFrame) -> None:
        self._table = table
        self._positions = table.groupby("cell_id").indices

    def __getitem__(self, cell_id: str) -> pd.DataFrame:
        return self._table.iloc[self._positions.get(cell_id, [])]
