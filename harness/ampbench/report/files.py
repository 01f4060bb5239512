"""Writes everything that is derived from a run's records."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ampbench.report.export import write_files
from ampbench.report.overview.machines import Source
from ampbench.report.overview.page import write_overview
from ampbench.report.page import render
from ampbench.report.plots import bars, curves, numerics
from ampbench.report.plots.style import Plot
from ampbench.report.terminal import render_markdown
from ampbench.report.view import View
from ampbench.store.folder import PAGE

MOST_DRAWN = 12  # comparisons; a run with more gets the overview


def needs_overview(view: View) -> bool:
    return view.is_measured and len(view.answers) > MOST_DRAWN


def write_report(view: View, out: Path) -> Path:
    """Writes summary.csv, plots/*.png, report.md and the page, and returns the page's path."""
    view.write_products(out)
    if needs_overview(view):
        return write_overview([Source(1, view)], out)
    plots = list(_plots(view))
    page = render("report.html", view=view, plots=plots)
    return write_files(out, view.summary, plots, page, render_markdown(view))


def for_notebook(view: View) -> str:
    """Gives the answers, their tables and the first plot, as a piece of HTML."""
    plots = [] if needs_overview(view) else list(islice(_plots(view), 1))
    return render("notebook.html", view=view, most=MOST_DRAWN, plots=plots, page=str(view.run.folder / PAGE))


def _plots(view: View) -> Iterator[Plot]:
    yield from view.plots()
    yield from curves.serving_plots(view)
    yield from curves.measure_plots(view)
    yield from bars.bar_plots(view)
    yield from (plot._replace(is_detail=True) for plot in curves.utilisation_plots(view))
    has_faults = any(result.verdict.is_wrong for result in view.shown)
    for plot in numerics.numerics_plots(view):
        yield plot._replace(is_detail=view.run.has("block") and not has_faults)
