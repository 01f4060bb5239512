"""Rebuilds the report of every run under results/, after a change to the reports' wording or look."""

import shutil
from pathlib import Path

import ampbench

for manifest in sorted((Path(__file__).parents[1] / "results").glob("[!2]*/run.json")):  # not the dated ones
    shutil.rmtree(manifest.parent / "plots", ignore_errors=True)
    print(ampbench.load(manifest.parent).report())
