"""Keeps the ONNX graphs that engines run in the run folder, where they outlast the run."""

import shutil
from dataclasses import replace
from pathlib import Path

from ampbench.messages.timing import GraphFile
from ampbench.plan.cell import Cell
from ampbench.store.folder import GRAPHS

MOST_OF_THE_DISK = 0.5  # of its free space, for one graph. The records must still fit


def keep_graph(made: GraphFile, cell: Cell, run_folder: Path, kept: set[str]) -> GraphFile:
    """Gives its description as a record holds it. `kept` are the files that this round has copied."""
    if cell.target.is_exported and not made.is_converted:
        return replace(made, graph_file=cell.target.source, is_the_targets=True)
    source = Path(str(made.graph_file))
    # A large graph names its weights' file, so each has a folder. Engines share the unconverted one.
    what = f"{cell.framework}-{cell.precision}" if made.is_converted else cell.precision
    folder = Path(GRAPHS, f"{cell.comparison_id.partition('-')[0]}-b{cell.batch_size}-{what}")
    if str(file := folder / source.name) not in kept:
        shutil.rmtree(run_folder / folder, ignore_errors=True)  # an earlier attempt's
        if made.graph_bytes > MOST_OF_THE_DISK * shutil.disk_usage(run_folder).free:
            return replace(made, graph_file=None)
        (run_folder / folder).mkdir(parents=True)
        for path in source.parent.glob(f"{source.name}*"):
            shutil.copyfile(path, run_folder / folder / path.name)
        kept.add(str(file))
    return replace(made, graph_file=str(file))
