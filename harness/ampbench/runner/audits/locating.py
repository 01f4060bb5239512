"""Locates a fault by intervention: finds a change that removes it, and then what that change took away."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import TypeVar

from ampbench.analysis import remedies
from ampbench.analysis.engagement import ENGAGED_SHARE
from ampbench.analysis.findings import course
from ampbench.analysis.result import Trial
from ampbench.messages.faults import Change, Located, Watched
from ampbench.messages.training import Horizon
from ampbench.runner.audits.auditing import audited
from ampbench.runner.audits.capture import Capture
from ampbench.runner.cells.workers import WorkerRunner
from ampbench.store.record_types import AuditRecord

Site = TypeVar("Site")
MOST_SITES, MOST_TRIALS, MOST_SECONDS = 4, 40, 300.0


def smallest_set(sites: Sequence[Site], mends: Callable[[list[Site]], bool]) -> list[Site] | None:
    """Gives sites of which none can be left out, with earlier ones preferred. None if too many are needed.

    The last of the shortest run of sites that mends is needed, so each is found by bisection.
    """
    needed: list[Site] = []
    if not sites or not mends(list(sites)):
        return None
    while not (needed and mends(needed)):
        if len(needed) == MOST_SITES or not sites:
            return None
        too_few, enough = 0, len(sites)
        while enough - too_few > 1:
            middle = 1 if not too_few and not needed else (too_few + enough) // 2  # the first is likeliest
            too_few, enough = (too_few, middle) if mends([*needed, *sites[:middle]]) else (middle, enough)
        needed, sites = [*needed, sites[enough - 1]], sites[: enough - 1]
    return needed


class Locator:
    """Looks into one faulty cell. What it finds is noted in the cell's audit, and each remedy is recorded."""

    def __init__(self, capture: Capture, faulty: WorkerRunner) -> None:
        assert capture.baseline
        self._capture, self._faulty, self._cell = capture, faulty, faulty.cell
        self._kinds = capture.kinds_of_change(faulty.cell)
        self._tried: dict[Change, tuple[WorkerRunner, Trial]] = {}
        self._ends = time.monotonic() + MOST_SECONDS
        # A remedy must hold well past the step at which the fault showed, or it may only have delayed it.
        self._horizon = Horizon(steps=2 * course.steps_to_show(self._audit, capture.baseline))
        self._steps = course.steps_to_watch(self._audit, capture.baseline)

    def locate(self, others: list[WorkerRunner]) -> None:
        """One of the `others` stands for its own format, if it was followed as far."""
        capture, cell = self._capture, self._cell
        is_coarse = capture.plan.format_of(cell).is_scaled
        if (cell.fresh or is_coarse) and not capture.judged(self._faulty).verdict.is_wrong:
            return  # an untrained built-in model amplifies all rounding, and any model does so much of it
        if self._faulty.running and remedies.is_worth_watching(self._audit, capture.judged(self._faulty)):
            self._faulty.note(capture.watched(self._faulty, None, self._steps))
        judged, mending = capture.judged(self._faulty), None
        wanted = remedies.worth_trying(self._audit, judged, cell.format)
        changes = [change for change in wanted if change.kind in self._kinds]
        for change in (change for change in changes if not change.format):
            mending = mending or self._offer(change)
        if not mending and "search" in self._kinds:
            mending = self._search()
        if mending and remedies.needs_describing(judged, mending):
            self._describe(mending)
        if mending and remedies.is_in_a_library(mending) and "layer" in self._kinds:
            self._find_layers(changes)
        for change in (change for change in changes if change.format):
            far_enough = self._horizon.steps // 2
            same = (other for other in others if other.cell.precision == change.format)
            sibling = next(same, None)
            if sibling and (
                not sibling.running or sibling.record(AuditRecord).real_steps.steps >= far_enough
            ):
                self._record(change, sibling)
            elif not mending and not capture.plan.devices[cell.device].cannot_run(change.format):
                self._offer(change)

    @property
    def _audit(self) -> AuditRecord:
        return self._faulty.record(AuditRecord)

    def _trial(self, change: Change) -> Trial:
        if change not in self._tried:
            runner = audited(self._capture, self._cell, change, self._horizon)
            record, baseline = runner.record(AuditRecord), self._capture.baseline
            trial = remedies.trial_of(change, record, baseline, self._cell, runner.plan)
            if remedies.needed_an_excuse(record) and not self._capture.judged(self._faulty).verdict.is_wrong:
                trial = replace(trial, is_sound=False)  # so it is no better than without the change
            self._tried[change] = runner, trial
        return self._tried[change][1]

    def _offer(self, change: Change) -> Change | None:
        """Tries it and records that. Gives it back if it worked."""
        worked = self._trial(change).worked
        self._record(change, self._tried[change][0])
        return change if worked else None

    def _record(self, change: Change, tried: WorkerRunner) -> None:
        remedy = {"remedy": asdict(change), "lines": remedies.lines_to_keep(change)}
        self._faulty.write("remedy", tried.outcome, *tried.noted, remedy)

    def _search(self) -> Change | None:
        """Among lines and buffers, and then among layers, until a change leaves most of the gain."""
        assert self._capture.baseline
        judged, found = self._capture.judged(self._faulty), []
        bits = self._capture.plan.format_of(self._cell).held_in.bits
        for change in self._smallest_changes(
            remedies.sites(self._audit, self._capture.baseline, judged, bits)
        ):
            found.append(trial := self._trial(change))
            if trial.worked and (trial.low_precision_share or 1) >= ENGAGED_SHARE:
                break
        best = max(found, key=lambda trial: (trial.worked, trial.low_precision_share or 0), default=None)
        if not judged.verdict.is_wrong and not (best and (best.low_precision_share or 0) >= ENGAGED_SHARE):
            return None  # a model that amplifies all rounding has no one place to blame
        if best:
            return self._offer(best.remedy)
        searched = (change for change in self._tried if change.kind == "search")
        if (everything := next(searched, None)) and not self._trial(everything).is_sound:
            self._record(replace(everything, kind="everything"), self._tried[everything][0])
        return None

    def _find_layers(self, changes: list[Change]) -> None:
        """Looks for layers that mend it too, since those can go in a recipe."""
        assert self._capture.baseline
        suspects = (layer for change in changes for layer in change.layers)
        if any(self._offer(remedies.in_every_block(layer, self._audit)) for layer in suspects):
            return
        judged, bits = self._capture.judged(self._faulty), self._capture.plan.format_of(self._cell).bits
        layers = remedies.sites(self._audit, self._capture.baseline, judged, bits)[1:]
        if found := next(self._smallest_changes(layers), None):
            self._offer(found)

    def _smallest_changes(self, groups: list[list[remedies.Site]]) -> Iterator[Change]:
        def mends(sites: list[remedies.Site]) -> bool:
            change = remedies.change_of(sites)
            is_spent = len(self._tried) >= MOST_TRIALS or time.monotonic() > self._ends
            return (change in self._tried or not is_spent) and self._trial(change).is_sound

        for sites in groups:
            if needed := smallest_set(sites, mends):
                yield remedies.change_of(needed)
            elif sites and not mends(sites):
                return

    def _describe(self, change: Change) -> None:
        is_of_places = change.kind in ("line", "layer", "search")
        after = self._capture.watched(self._faulty, change, self._steps) if is_of_places else None
        fault = remedies.what_went_away(self._audit.operators_watched, after or Watched(), change)
        self._faulty.note({"located": Located(change, fault if is_of_places else None)})
