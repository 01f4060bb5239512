"""`compare`, and `report` of several runs, as Python functions."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ampbench.api.stored import PathLike, Run, load
from ampbench.errors import UsageError
from ampbench.options import spelling
from ampbench.store import folder as folders

if TYPE_CHECKING:
    import pandas as pd

    from ampbench.analysis.changes import Change
    from ampbench.report.overview.machines import Source
    from ampbench.report.wording.changes import Account

MAX_RUNS = 100


@dataclass(frozen=True)
class Comparison:
    rows: list[dict[str, Any]]  # one a cell
    differences: list[list[str]]  # a fact, and its value in either run
    fail_slower: float | None
    changes: "list[Change]" = field(default_factory=list, repr=False)

    @property
    def tripped(self) -> bool:
        return any(row["trips"] for row in self.rows)

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows)

    @property
    def account(self) -> "Account":
        from ampbench.report.wording.changes import account

        return account(self.changes, self.differences, self.fail_slower)

    def markdown(self) -> str:
        from ampbench.report.wording.changes import markdown

        return markdown(self.account)


@dataclass(frozen=True)
class Merged:
    page: Path
    sources: "list[Source]"

    @property
    def summary(self) -> "pd.DataFrame":
        """This has every run's rows, with `run`, `machine`, `price_per_hour` and `cost_per_million`."""
        from ampbench.report.overview.page import merged_summary

        return merged_summary(self.sources)


def compare(
    base: Run | PathLike,
    new: Run | PathLike,
    fail_slower: float | str | None = None,
    drift: float | str | None = None,
    fail_memory: float | str | None = None,
    fail_numerics: bool = False,
) -> Comparison:
    """Does what `ampbench compare` does. A tripped gate does not raise: see `tripped`."""
    limit, allowance = _percentage("--fail-slower", fail_slower), _percentage("--drift", drift)
    memory = _percentage("--fail-memory", fail_memory, below=10_000)
    from ampbench.analysis import changes
    from ampbench.report.summary import change_row
    from ampbench.report.tables.side_by_side import differences

    before, after = _opened(base), _opened(new)
    for run in (before, after):
        if not run.complete:
            raise UsageError(f"{run.folder} is unfinished. Complete it with --resume first.")
    gates = changes.Gates(limit, memory, fail_numerics)
    found = changes.changes(before.analysis, after.analysis, allowance, gates)
    return Comparison(list(map(change_row, found)), differences(before.stored, after.stored), limit, found)


def _percentage(flag: str, typed: float | str | None, below: int = 100) -> float | None:
    return None if typed is None else spelling.percentage(flag, typed, may_be_zero=True, below=below)


def merge(
    *runs: Run | PathLike, out: PathLike | None = None, price: Mapping[str, float | str] | None = None
) -> Merged:
    """Does what `ampbench report` does with several runs. `price` is an hour's, by run or device."""
    if not 1 <= len(runs) <= MAX_RUNS:
        raise UsageError(f"A report takes 1 to {MAX_RUNS} runs.")
    from ampbench.report.overview.machines import Source, read_prices
    from ampbench.report.overview.page import write_overview

    opened = [_opened(run) for run in runs]
    for first, second in itertools.combinations(opened, 2):
        if first.folder.samefile(second.folder):
            raise UsageError(f"{first.folder} is given twice.")
    sources = [Source(number, run.view) for number, run in enumerate(opened, start=1)]
    prices = read_prices(price or {}, sources)
    sources = [Source(source.number, source.view, prices) for source in sources]
    folder = Path(out).expanduser() if out else folders.new_folder("merged")
    folders.claim_for_a_report(folder)
    return Merged(write_overview(sources, folder), sources)


def _opened(run: Run | PathLike) -> Run:
    opened = run if isinstance(run, Run) else load(run)
    if not opened.view.is_measured:
        raise UsageError(f"{opened.folder} holds a forecast. Only measurements are compared or merged.")
    return opened
