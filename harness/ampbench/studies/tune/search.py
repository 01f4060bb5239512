"""Searches down the module tree for the layers to keep in fp32.

It starts from the whole model, which is right by definition, and only ever moves to a choice that passes.
So whenever the budget ends, what it holds is an answer.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from ampbench.protocols.recipe import WHOLE_MODEL

Kept = frozenset[str]
EVERYTHING = frozenset([WHOLE_MODEL])
SUSPICIOUS = 0.5  # of the tolerance: the error that a layer must add to be taken for guilty
FASTER = 1.03
WORTH_TIMING = 0.02  # of the arithmetic


class Tree:
    def __init__(self, layers: Iterable[str], macs: Mapping[str, int]) -> None:
        """`macs` is what each layer does itself, apart from its children."""
        self.children: dict[str, list[str]] = {WHOLE_MODEL: []} | {name: [] for name in layers}
        self._parents: dict[str, str] = {}
        for name in list(self.children)[1:]:
            prefixes = (name.rsplit(".", cut)[0] for cut in range(1, name.count(".") + 1))
            self._parents[name] = next(
                (prefix for prefix in prefixes if prefix in self.children), WHOLE_MODEL
            )
            self.children[self._parents[name]].append(name)
        self._macs = macs

    def within(self, name: str) -> Iterator[str]:
        yield name
        for child in self.children[name]:
            yield from self.within(child)

    def macs(self, name: str) -> int:
        return sum(self._macs.get(inner, 0) for inner in self.within(name))

    def coverage(self, kept: Kept) -> float:
        """The share of the arithmetic outside these layers."""
        return 1 - sum(map(self.macs, kept)) / max(self.macs(WHOLE_MODEL), 1)

    def with_layer(self, kept: Kept, name: str) -> Kept:
        return kept - set(self.within(name)) | {name}

    def holds(self, kept: Kept, name: str) -> bool:
        return name in kept or (name != WHOLE_MODEL and self.holds(kept, self._parents[name]))

    def in_order(self, kept: Kept) -> list[str]:
        return [name for name in self.children if name in kept]

    def merged(self, kept: Kept, name: str = WHOLE_MODEL) -> Kept:
        """Names a group in the place of its children, where all of them are kept and it does no more."""
        if name in kept:
            return frozenset([name])
        inner = frozenset[str]().union(*(self.merged(kept, child) for child in self.children[name]))
        is_whole = inner and inner == set(self.children[name]) and name not in self._macs
        return frozenset([name]) if is_whole and len(inner) > 1 else inner

    def parts(self, most: int) -> list[Kept]:
        """Cuts the model into at most so many, by opening the heaviest groups or joining neighbours."""
        names = list(self.children[WHOLE_MODEL])
        while groups := [
            name
            for name in names
            if name not in self._macs and 0 < len(self.children[name]) <= max(most - len(names) + 1, 1)
        ]:
            names.remove(name := max(groups, key=self.macs))
            names += self.children[name]
        names, size = self.in_order(frozenset(names)), max(math.ceil(len(names) / max(most, 1)), 1)
        return [frozenset(names[first : first + size]) for first in range(0, len(names), size)]


class OutOfBudget(Exception):
    pass


class Verdict(NamedTuple):
    passes: bool
    suspicion: Mapping[str, float]  # by layer, in units of the tolerance
    nearly_overflows: str | None = None


class Search:
    def __init__(self, tree: Tree, evaluate: Callable[[Kept], Verdict]) -> None:
        """`evaluate` may raise OutOfBudget."""
        self._tree, self._evaluate = tree, evaluate
        self._verdicts = {EVERYTHING: Verdict(True, {})}
        self._suspicion: dict[str, float] = {}
        self.kept = EVERYTHING

    def passes(self, kept: Kept) -> bool:
        if kept not in self._verdicts:
            self._verdicts[kept] = self._evaluate(kept)
            for name, score in self._verdicts[kept].suspicion.items():
                self._suspicion[name] = max(score, self._suspicion.get(name, 0))
        return self._verdicts[kept].passes

    def for_coverage(self) -> None:
        """Ends where no kept layer can be dropped, or give way to its children."""
        with suppress(OutOfBudget):
            if self._move_to(frozenset()):
                return
            whole: set[str] = set()  # whose own operators need fp32, beside their children's
            while groups := [
                name
                for name in self._tree.in_order(self.kept)
                if self._tree.children[name] and name not in whole
            ]:
                whole |= self._open(groups)
            for name in sorted(self._tree.in_order(self.kept), key=self._tree.macs, reverse=True):
                self._move_to(self.kept - {name})

    def for_ranking(self, parts: list[Kept]) -> None:
        """For an error that every layer adds to. Keeps the fewest parts that will do, from the worst on."""
        too_few, enough = 0, len(parts)
        with suppress(OutOfBudget):
            while enough - too_few > 1:
                count = (too_few + enough) // 2
                if self._move_to(frozenset[str]().union(*parts[:count])):
                    enough = count
                else:
                    too_few = count

    def for_headroom(self) -> None:
        """A layer that only just fits would overflow on other inputs."""
        with suppress(OutOfBudget):
            while (layer := self._verdicts[self.kept].nearly_overflows) and not self._tree.holds(
                self.kept, layer
            ):
                wider = self._tree.with_layer(self.kept, layer)
                if not self._tree.coverage(wider) or not self._move_to(wider):
                    break

    def for_speed(self, gain: Callable[[Kept, Kept], float]) -> None:
        """Moves back to fp32 whatever is faster there, heaviest first. Last, it races all of fp32."""
        tree = self._tree
        queue = list(tree.children[WHOLE_MODEL])
        with suppress(OutOfBudget):
            while queue:
                queue.remove(name := max(queue, key=tree.macs))
                if tree.holds(self.kept, name) or tree.macs(name) < WORTH_TIMING * tree.macs(WHOLE_MODEL):
                    continue
                wider = tree.with_layer(self.kept, name)
                if not (gain(self.kept, wider) >= FASTER and self._move_to(wider)):
                    queue += tree.children[name]
        if self.kept != EVERYTHING and (
            not tree.coverage(self.kept) or gain(self.kept, EVERYTHING) > 1 / FASTER
        ):
            self.kept = EVERYTHING

    def _move_to(self, kept: Kept) -> bool:
        if passed := self.passes(kept):
            self.kept = kept
        return passed

    def _guilt(self, name: str) -> float:
        return max(self._suspicion.get(inner, 0) for inner in self._tree.within(name))

    def _open(self, groups: list[str]) -> set[str]:
        """Replaces groups with those of their children that are needed. Returns any that stay whole."""
        others = self.kept - set(groups)
        children = [child for name in groups for child in self._tree.children[name]]
        suspects: list[str] = []
        # A failed guess may show the next culprit, which the first one's NaN had hidden.
        while (guess := [name for name in children if self._guilt(name) >= SUSPICIOUS]) != suspects:
            suspects = guess
            if self._move_to(others | set(suspects)):
                return set()
        if self._move_to(others | set(children)):
            self._drop(sorted((name for name in children if name not in suspects), key=self._guilt))
            return set()
        if len(groups) == 1:
            return set(groups)
        half = len(groups) // 2
        return self._open(groups[:half]) | self._open(groups[half:])

    def _drop(self, names: list[str]) -> None:
        """Delta debugging: all at once, or else each half."""
        if names and not self._move_to(self.kept - set(names)) and len(names) > 1:
            self._drop(names[: len(names) // 2])
            self._drop(names[len(names) // 2 :])
