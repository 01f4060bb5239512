"""The summary as CSV, and a report's files on disk."""

import csv
import io
import json
from pathlib import Path

import pandas as pd

from ampbench.report.plots.style import Plot
from ampbench.report.summary import rows
from ampbench.store.folder import MARKDOWN, PAGE, SUMMARY, write_whole
from ampbench.text import shareable

FORMULA_STARTS = ("=", "+", "-", "@")


def summary_csv(summary: pd.DataFrame) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_field, summary.columns))
    writer.writerows(map(_field, row.values()) for row in rows(summary))
    return text.getvalue()


def write_files(out: Path, summary: pd.DataFrame, plots: list[Plot], page: str, markdown: str) -> Path:
    """Returns the page's path."""
    (out / "plots").mkdir(parents=True, exist_ok=True)
    write_whole(out / SUMMARY, summary_csv(summary).encode())
    for plot in plots:
        write_whole(out / "plots" / f"{plot.name}.png", plot.png)
    write_whole(out / MARKDOWN, markdown.encode())
    write_whole(out / PAGE, page.encode())
    return out / PAGE


def _field(value: object) -> object:
    if isinstance(value, (dict, list)):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = shareable(value)
    # A leading apostrophe keeps a spreadsheet from running the text as a formula.
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
