"""Why is it no faster? Each rule reads one cell's case, and names a cause or nothing."""

from collections.abc import Iterable

from ampbench.analysis.causes.card import memory_spill
from ampbench.analysis.causes.case import Case
from ampbench.analysis.causes.communication import communication_bound
from ampbench.analysis.causes.hints import suggested as suggested
from ampbench.analysis.result import Cause


def evident(case: Case) -> list[Cause]:
    """The causes that any timed run can confirm, with no experiment."""
    return [cause for cause in (communication_bound(case), memory_spill(case)) if cause]


def ranked(causes: Iterable[Cause], *masking: str) -> list[Cause]:
    """The costliest first, after any that mask the rest: until AMP engages, nothing else matters."""
    leading = ("not-engaged", "memory-spill", *masking)
    return sorted(
        causes, key=lambda cause: (not cause.confirmed, cause.id not in leading, -(cause.seconds or 0))
    )
