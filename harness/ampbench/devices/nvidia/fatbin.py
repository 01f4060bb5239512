"""Reads from a shared library which GPU architectures and which CUDA its kernels were compiled for."""

import re
import struct
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

MAGIC = 0xBA55ED50
PTX = 1
ONE_ARCHITECTURE = 1 << 20  # the flag of targets such as sm_90a


class Target(NamedTuple):
    capability: tuple[int, int]
    ptx: bool = False
    exact: bool = False  # runs on no later card

    @property
    def name(self) -> str:
        return "{}.{}".format(*self.capability) + ("a" if self.exact else "")


def compiled_targets(library: Path) -> frozenset[Target]:
    """Finds the set that most of its source files have, since a few are built for one card only.

    It is empty if the library holds no kernels or cannot be read.
    """
    try:
        with library.open("rb") as file:
            sets = Counter(_fatbins(file))
    except (OSError, struct.error):
        return frozenset()
    return sets.most_common(1)[0][0] if sets else frozenset()


def linked_toolkit(library: Path) -> str:
    """Finds the version in the name of the CUDA runtime that it needs, or "" if it names none."""
    try:
        with library.open("rb") as file:
            start, end = _section(file, ".dynstr")
            file.seek(start)
            match = re.search(rb"libcudart\.so\.(\d[\d.]*)", file.read(end - start))
    except (OSError, struct.error):
        return ""
    return match[1].decode() if match else ""


def _read(file: BinaryIO, offset: int, layout: str) -> tuple[int, ...]:
    file.seek(offset)
    return struct.unpack(layout, file.read(struct.calcsize(layout)))


def _section(file: BinaryIO, wanted: str) -> tuple[int, int]:
    """Finds its start and end in a 64-bit ELF file."""
    if file.read(4) != b"\x7fELF":
        return 0, 0
    table, entry_size, count, names_index = _read(file, 0x28, "<Q10xHHH")
    sections = [_read(file, table + index * entry_size, "<I20xQQ") for index in range(count)]
    for name, start, size in sections:
        file.seek(sections[names_index][1] + name)
        if file.read(len(wanted) + 1) == f"{wanted}\0".encode():
            return start, start + size
    return 0, 0


def _fatbins(file: BinaryIO) -> Iterator[frozenset[Target]]:
    position, end = _section(file, ".nv_fatbin")
    while position + 16 <= end:
        magic, header_size, size = _read(file, position, "<I2xHQ")
        if magic != MAGIC or not header_size:
            position += 8  # padding
            continue
        position, last = position + header_size, position + header_size + size
        targets = set()
        while position < last:
            kind, header_size, size, architecture, flags = _read(file, position, "<H2xIQ12xI8xQ")
            targets.add(Target(divmod(architecture, 10), kind == PTX, bool(flags & ONE_ARCHITECTURE)))
            position += max(header_size + size, 1)
        yield frozenset(targets)
