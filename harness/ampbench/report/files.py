"""Writes everything that is derived from a run's records."""

from pathlib import Path

import pandas as pd

from ampbench.analysis.answer import answers
from ampbench.report.bars import bar_plots
from ampbench.report.curves import curve_plots
from ampbench.report.export import write_csv
from ampbench.report.numerics_plots import numerics_plots
from ampbench.report.page import render_page
from ampbench.report.step_plots import step_plots
from ampbench.report.style import styled
from ampbench.report.sweep_plots import sweep_plots
from ampbench.report.sweeps import sweeps
from ampbench.report.timelines import timeline_plots
from ampbench.store.tables import StoredRun

PAGE = "report.html"


def write_report(run: StoredRun, summary: pd.DataFrame, out: Path) -> Path:
    """Writes summary.csv, plots/*.png and the page, and returns the page's path."""
    (out / "plots").mkdir(parents=True, exist_ok=True)
    write_csv(summary, out / "summary.csv")
    found = answers(summary, run.manifest)
    swept = sweeps(summary, run.manifest)
    with styled():
        plots = [
            *sweep_plots(swept),
            *step_plots(found),
            *bar_plots(found, run.manifest),
            *timeline_plots(found, run),
            *numerics_plots(found, run),
        ]
        if run.manifest.plan.study == "converge":
            plots += curve_plots(found, run)
    for plot in plots:
        (out / "plots" / f"{plot.name}.png").write_bytes(plot.png)
    (out / PAGE).write_text(render_page(run, found, swept, plots), encoding="utf-8")
    return out / PAGE
