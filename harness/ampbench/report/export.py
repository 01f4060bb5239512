"""The summary as JSON and as CSV."""

import csv
import json
from pathlib import Path

import pandas as pd

from ampbench.analysis.frames import rows
from ampbench.text import printable

FORMULA_STARTS = ("=", "+", "-", "@")


def summary_json(summary: pd.DataFrame) -> str:
    return json.dumps(rows(summary), indent=1, allow_nan=False)


def write_csv(summary: pd.DataFrame, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_cell, summary.columns))
        writer.writerows(map(_cell, row.values()) for row in rows(summary))


def _cell(value: object) -> object:
    if isinstance(value, (dict, list)):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    # A leading apostrophe keeps a spreadsheet from running the text as a formula.
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
