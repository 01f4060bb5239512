"""Keeps converted graphs and built engines from one run to the next."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from ampbench.protocols.auditable import Array
from ampbench.protocols.framework import Facts

MOST_BYTES = 10 * 2**30  # past this, the entries that were used longest ago go
CHUNK = 2**24


def key_of(files: Iterable[Path], arrays: Iterable[Array], facts: Facts) -> str:
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
    for path in sorted(files):
        with path.open("rb") as file:
            while chunk := file.read(CHUNK):
                digest.update(chunk)
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()[:24]


def fetch(cache: Path, key: str, make: Callable[[Path], None], into: Path) -> bool:
    """Fills the folder, and says whether it came from the cache.

    A cache that cannot be written is passed by.
    """
    entry = cache / key
    with suppress(OSError):
        shutil.copytree(entry, into, dirs_exist_ok=True)
        with suppress(OSError):
            os.utime(entry)
        return True
    into.mkdir(parents=True, exist_ok=True)
    make(into)
    with suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=cache) as draft:  # no entry is ever half there
            Path(shutil.copytree(into, Path(draft, key))).rename(entry)
        _evict(cache)
    return False


def _evict(cache: Path) -> None:
    total = 0
    for entry in sorted(cache.glob("[!.]*"), key=lambda entry: entry.stat().st_mtime, reverse=True):
        total += sum(path.stat().st_size for path in entry.iterdir())
        if total > MOST_BYTES:
            with tempfile.TemporaryDirectory(prefix=".", dir=cache) as doomed:
                entry.rename(Path(doomed, entry.name))
