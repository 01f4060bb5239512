"""Tries the quantiser's settings, ranks the layers by the error they add, and keeps the worst in fp32."""

import math
from contextlib import suppress
from dataclasses import asdict, replace

from ampbench.messages.timing import Built
from ampbench.messages.tuning import GraphChoice
from ampbench.runner.cells.workers import WorkerRunner
from ampbench.runner.engines import BUILD_SECONDS
from ampbench.runner.processes.process import command
from ampbench.studies.tune.int8.records import Int8Choice, Int8Evaluation, Int8Goal
from ampbench.studies.tune.records import Evaluation
from ampbench.studies.tune.search import Kept, OutOfBudget, Search, Tree, Verdict
from ampbench.studies.tune.searching import Searcher, ask
from ampbench.worker.engines.tuning import GraphTuning, start_graph_tuning

NOTHING: Kept = frozenset()
SETTINGS_SAMPLES, RANKING_SAMPLES = 128, 32  # an error needs far fewer than an agreement does
MOST_PARTS = 24  # into which the layers are grouped. Each takes one evaluation to rank
BISECTIONS = 6  # the evaluations that are left for after the ranking
ERROR_MARGIN = 0.9  # of the tolerance


class Int8Searcher(Searcher):
    def __init__(self, runner: WorkerRunner) -> None:
        super().__init__(runner)
        runner.configure()
        export = str(runner.round.launcher.export_folder(runner.cell))
        self._graph = ask(runner, command(start_graph_tuning, export=export), "being prepared", BUILD_SECONDS)
        runner.note((self._graph.seen, Built(settings=self._graph.settings)))
        self._tree = Tree(self._graph.layers, self._graph.macs)
        self._quantiser = self._graph.quantisers[0]
        self._aim = with_a_margin(Int8Goal.of(runner.plan), self._graph.inputs)

    def run(self) -> Int8Choice:
        search = Search(self._tree, self._evaluate)
        with suppress(OutOfBudget):
            if self._graph.macs and not self._settings_suffice():
                search.for_ranking(self._ranked_parts())
            elif self._graph.macs:
                search.kept = NOTHING
        kept = self._tree.in_order(self._tree.merged(search.kept))
        return Int8Choice(
            quantiser=self._quantiser,
            kept_fp32=kept,
            kept_shares=[1 - self._tree.coverage(frozenset([name])) for name in kept],
            has_int8=bool(self._graph.macs) and self._tree.coverage(search.kept) > 0,
            out_of_budget=self._out_of_budget,
            evaluations=self._spent,
            search_inputs=self._graph.inputs,
            shared_inputs=self._graph.shared_inputs,
        )

    def _settings_suffice(self) -> bool:
        """Stops at the first settings that need no layer in fp32. If none do, the most exact are taken."""
        errors = {}
        for self._quantiser in self._graph.quantisers:  # noqa: B020
            found = self._tried(NOTHING, SETTINGS_SAMPLES)
            is_all = self._graph.inputs <= found.inputs.count
            if self._passes(found) and (is_all or self._evaluate(NOTHING).passes):
                return True
            errors[self._quantiser] = _error(found)
        self._quantiser = min(errors, key=errors.__getitem__)
        return False

    def _ranked_parts(self) -> list[Kept]:
        """Independent errors add as squares. The part that adds the most for its arithmetic comes first."""
        parts = self._tree.parts(min(MOST_PARTS, self._goal.evaluations - self._spent - BISECTIONS))
        self._out_of_budget |= len(parts) < len(self._tree.parts(MOST_PARTS))
        harm = {}
        for part in parts if len(parts) > 1 else ():
            others = NOTHING.union(*parts) - part
            error = _error(self._tried(others, RANKING_SAMPLES, alone=part))
            harm[part] = error**2 / max(sum(map(self._tree.macs, part)), 1)
        return sorted(harm, key=harm.__getitem__, reverse=True)

    def _evaluate(self, kept: Kept) -> Verdict:
        return Verdict(self._passes(self._tried(kept, None)), {})

    def _passes(self, found: GraphChoice) -> bool:
        return self._aim.is_met_by(found.error, found.predictions.agreement)

    def _tried(self, kept: Kept, samples: int | None, alone: Kept | None = None) -> GraphChoice:
        self._spend(reserved=0)
        evaluating = command(
            GraphTuning.evaluate, quantiser=self._quantiser, kept=sorted(kept), samples=samples
        )
        found = ask(self._runner, evaluating, "being evaluated", BUILD_SECONDS)
        trial = self._trial(self._tree.merged(kept))
        trial = replace(trial, error=found.error, passes=None if alone else self._passes(found))
        self._record(
            Int8Evaluation(
                **asdict(trial),
                quantiser=self._quantiser,
                inputs=found.inputs,
                agreement=found.predictions.agreement,
                alone_in_int8=self._tree.in_order(alone) if alone else None,
            )
        )
        return found

    def _title(self, tried: Evaluation) -> str:
        if isinstance(tried, Int8Evaluation) and (alone := tried.alone_in_int8):
            return f"only {' to '.join(dict.fromkeys([alone[0], alone[-1]]))} in int8"
        return f"{self._quantiser} settings, {super()._title(tried)}"


def with_a_margin(goal: Int8Goal, inputs: int) -> Int8Goal:
    """A choice that only just passes would fail on other inputs as often as not.

    So the search aims higher, by the standard error of the difference between two samples of this size.
    """
    margin = math.sqrt(2 * goal.agreement * (1 - goal.agreement) / inputs)
    return replace(goal, agreement=min(goal.agreement + margin, 1), tolerance=ERROR_MARGIN * goal.tolerance)


def _error(found: GraphChoice) -> float:
    return math.inf if found.error is None else found.error
