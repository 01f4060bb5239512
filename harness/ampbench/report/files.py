"""Writes everything that is derived from a run's records."""

import json
from pathlib import Path

from ampbench.analysis import recipes
from ampbench.analysis.hardware import LABELS, Source
from ampbench.report.bars import bar_plots
from ampbench.report.curves import curve_plots
from ampbench.report.export import write_files
from ampbench.report.gain_plots import gain_plots
from ampbench.report.measure_plots import measure_plots
from ampbench.report.numerics_plots import numerics_plots
from ampbench.report.overview import write_overview
from ampbench.report.page import render_page
from ampbench.report.recipe_plots import recipe_plots
from ampbench.report.searches import searches
from ampbench.report.step_plots import step_plots
from ampbench.report.style import styled
from ampbench.report.sweep_plots import sweep_plots
from ampbench.report.team_plots import team_plots
from ampbench.report.timelines import timeline_plots
from ampbench.store.folder import write_whole

RECIPE = "recipe.json"
MOST_DRAWN = 12  # comparisons; a run with more gets the overview


def needs_overview(source: Source) -> bool:
    return len(source.answers) > MOST_DRAWN


def write_report(source: Source, out: Path) -> Path:
    """Writes summary.csv, plots/*.png and the page, and returns the page's path."""
    if needs_overview(source):
        return write_overview([source], out)
    run, found = source.stored, source.answers
    summary = source.summary.drop(columns=LABELS)
    recipe = recipes.recipe(recipes.result(run)) if run.manifest.plan.study == "tune" else None
    if recipe and not (out / RECIPE).exists():  # people edit it
        out.mkdir(parents=True, exist_ok=True)
        write_whole(out / RECIPE, f"{json.dumps(recipe, indent=2, ensure_ascii=False)}\n".encode())
    searched = searches(summary, run)
    with styled():
        plots = [
            *sweep_plots(searched),
            *recipe_plots(found, run),
            *measure_plots(found, run.manifest),
            *gain_plots(found),
            *team_plots(found),
            *step_plots(found),
            *bar_plots(found, run.manifest),
            *timeline_plots(found, run),
            *numerics_plots(found, run),
        ]
        if run.manifest.plan.study == "converge":
            plots += curve_plots(found, run)
    return write_files(out, summary, plots, render_page(run, found, searched, plots))
