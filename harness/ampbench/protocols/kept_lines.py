"""A recipe's lines are known by their text, so they are found in a file that has moved, or has grown."""

import hashlib
import linecache
import sys
from collections import Counter
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import NamedTuple

LIBRARIES = "-packages/"


class KeptLine(NamedTuple):
    file: str
    line: int
    digest: str  # of its text, which may hold a secret, and of how many lines of the file have that text
    twins_above: int = 0  # how many of those come before it

    @property
    def identity(self) -> tuple[str, str, int]:
        return Path(self.file).name, self.digest, self.twins_above


class KeptLines:
    """Says whether a (file, line) of the running program is one of these."""

    def __init__(self, lines: Collection[KeptLine]) -> None:
        wanted = {line.identity for line in lines}
        self._numbers = cache(lambda file: {one.line for one in lines_of(file) if one.identity in wanted})

    def __contains__(self, place: object) -> bool:
        return isinstance(place, tuple) and bool(place[0]) and place[1] in self._numbers(place[0])


def lines_of(file: str) -> list[KeptLine]:
    linecache.checkcache(path := str(Path(file).expanduser()))
    texts = [text.strip() for text in linecache.getlines(path)]
    counts, above, lines = Counter(texts), Counter[str](), []
    for number, text in enumerate(texts, start=1):
        digest = hashlib.sha256(f"{counts[text]} {text}".encode()).hexdigest()[:12]
        lines.append(KeptLine(file, number, digest, above[text]))
        above[text] += 1
    return lines


def kept_line(file: str, line: int) -> KeptLine:
    """A line whose source cannot be read gets no digest."""
    return next((one for one in lines_of(file) if one.line == line), KeptLine(file, line, ""))


def exists(kept: KeptLine, in_this_python: bool) -> bool:
    """Looks where it was found, and where a copy of the project or another environment would have it."""
    parts, roots = Path(kept.file).parts, (sys.path[0], Path.cwd())
    files = [kept.file, *(Path(root, *parts[start:]) for root in roots for start in range(1, len(parts)))]
    if LIBRARIES in kept.file:
        imported = [Path(folder, kept.file.rpartition(LIBRARIES)[2]) for folder in sys.path]
        files = [*imported] if in_this_python else [kept.file, *imported]
    return any(line.identity == kept.identity for file in files for line in lines_of(str(file)))
