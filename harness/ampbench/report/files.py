"""Writes everything that is derived from a run's records."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ampbench.report.export import write_files
from ampbench.report.markdown import render_markdown
from ampbench.report.overview.machines import Source
from ampbench.report.overview.page import write_overview
from ampbench.report.page import embedded, render_page, templates
from ampbench.report.plots import bars, measures, numerics, scaling, serving, timelines
from ampbench.report.plots.style import Plot, styled
from ampbench.report.view import View
from ampbench.report.wording.notices import failures
from ampbench.store.folder import PAGE

MOST_DRAWN = 12  # comparisons; a run with more gets the overview
SECONDARY = ("throughput", "memory")  # plots that a page of many comparisons folds away
SHARED_PLOTS = (
    serving.serving_plots,
    measures.measure_plots,
    scaling.scaling_plots,
    bars.bar_plots,
)


def needs_overview(view: View) -> bool:
    return len(view.answers) > MOST_DRAWN


def write_report(view: View, out: Path) -> Path:
    """Writes summary.csv, plots/*.png, report.md and the page, and returns the page's path."""
    if needs_overview(view):
        return write_overview([Source(1, view)], out)
    view.write_products(out)
    with styled():
        plots = list(_plots(view))
    return write_files(out, view.summary, plots, render_page(view, plots), render_markdown(view))


def for_notebook(view: View) -> str:
    """The answers, their tables and the first plot, as a piece of HTML."""
    with styled():
        plots = [] if needs_overview(view) else list(islice(_plots(view), 1))
    page = str(view.run.folder / PAGE)
    template = templates().get_template("notebook.html")
    return template.render(
        view=view, most=MOST_DRAWN, plots=embedded(plots), failures=failures(view.run), page=page
    )


def _plots(view: View) -> Iterator[Plot]:
    yield from view.plots()
    for draw in SHARED_PLOTS:
        for plot in draw(view):
            yield plot._replace(is_detail=len(view.answers) > 2 and plot.name.startswith(SECONDARY))
    has_faults = any(each.verdict.numerics in ("broken", "drift") for each in view.shown)
    yield from (plot._replace(is_detail=True) for plot in timelines.timeline_plots(view))
    for plot in numerics.numerics_plots(view):
        yield plot._replace(is_detail=view.run.has("block") and not has_faults)
