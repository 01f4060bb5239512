"""The layers that a model calls, as a tree with each one's share of the arithmetic."""

from collections.abc import Iterable, Iterator, Mapping

from ampbench.protocols.recipe import WHOLE_MODEL

Kept = frozenset[str]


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
