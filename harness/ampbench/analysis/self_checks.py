"""The verdict of a workload that checks its own results, such as a solver."""

import pandas as pd

from ampbench.analysis.frames import Row
from ampbench.analysis.intervals import Estimate


def own_check(blocks: pd.DataFrame) -> Row:
    """Each measure is its largest over the timed blocks. Work that failed has a time, but no speed."""
    if "measures" not in blocks or not (measures := list(blocks["measures"].dropna())):
        return {}
    worst = {
        name: None if None in (values := [each[name] for each in measures]) else max(values)
        for name in measures[0]
    }
    failures = blocks["failure"].dropna()
    if failures.empty:
        return {"measures": worst, "numerics": "ok", "numerics_reason": "It passed the workload's own check."}
    verdict = {"measures": worst, "numerics": "broken", "numerics_reason": failures.iloc[0]}
    return verdict | Estimate().named("throughput") | {"energy_j_per_sample": None}
