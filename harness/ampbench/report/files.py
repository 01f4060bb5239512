"""Writes everything that is derived from a run's records."""

from pathlib import Path

from ampbench.report.export import write_files
from ampbench.report.overview.machines import Source
from ampbench.report.overview.page import write_overview
from ampbench.report.page import render_page
from ampbench.report.plots import bars, measures, numerics, scaling, timelines
from ampbench.report.plots.style import styled
from ampbench.report.view import View

MOST_DRAWN = 12  # comparisons; a run with more gets the overview
SHARED_PLOTS = (
    measures.measure_plots,
    scaling.scaling_plots,
    bars.bar_plots,
    timelines.timeline_plots,
    numerics.numerics_plots,
)


def needs_overview(view: View) -> bool:
    return len(view.answers) > MOST_DRAWN


def write_report(view: View, out: Path) -> Path:
    """Writes summary.csv, plots/*.png and the page, and returns the page's path."""
    if needs_overview(view):
        return write_overview([Source(1, view)], out)
    view.write_products(out)
    with styled():
        plots = [*view.plots(), *(plot for draw in SHARED_PLOTS for plot in draw(view))]
    return write_files(out, view.summary, plots, render_page(view, plots))
