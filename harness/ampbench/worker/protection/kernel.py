"""Protects the user's files through Linux, which also sees native code and child processes write."""

import ctypes
import os
import struct
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ampbench.messages.outcome import DISCARDED, REFUSED

SYSTEM_FOLDERS = ("/dev", "/proc")

# From Linux's headers. These system calls have one number on every architecture.
NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
MOUNT_SETATTR, AT_FDCWD, AT_RECURSIVE, READ_ONLY = 442, -100, 0x8000, 1
OPEN_TREE, MOVE_MOUNT, CLONE_TREE, FROM_DESCRIPTOR = 428, 429, 1, 4
LANDLOCK_CREATE, LANDLOCK_ADD, LANDLOCK_RESTRICT, NO_NEW_PRIVILEGES = 444, 445, 446, 38
# By Landlock's version: writing, removing and making files; then moving them; then truncating them.
WRITE_RIGHTS = {1: 0x1FF2, 2: 0x3FF2, 3: 0x7FF2}

_libc = ctypes.CDLL(None, use_errno=True)


def protect(throwaway: Sequence[Path], writable: Sequence[Path], spare: Path, limit: int) -> str | None:
    """Covers this thread and all that it starts. `spare` is an empty folder inside a `writable` one.

    Writes under `throwaway` succeed, up to `limit` bytes, and are thrown away, if the machine allows that.
    Any others are refused. None if the machine allows neither.
    """
    writable = [folder for folder in writable if folder.is_dir()]
    # It cannot be undone if it fails half-way, so a copy of this process tries it first.
    if _works_in_a_copy(lambda: _discard_writes(throwaway, writable, spare, limit)):
        with suppress(_HasThreads):
            _discard_writes(throwaway, writable, spare, limit)
            return DISCARDED
    with suppress(OSError):
        _refuse_writes(writable)
        return REFUSED
    return None


class _HasThreads(OSError):
    """Only a process with one thread can enter a user namespace. Nothing has been changed yet."""


def _works_in_a_copy(function: Callable[[], None]) -> bool:
    """Forking also ends the threads that OpenBLAS started as numpy was imported."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about those threads
        copy = os.fork()
    if copy:
        return os.waitpid(copy, 0)[1] == 0
    try:
        function()
        os._exit(0)
    finally:
        os._exit(1)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _system_call(*arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments)
    return _checked(_libc.syscall(*words))


def _mount(source: str | Path, target: Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    names = os.fsencode(source), bytes(target), kind.encode()
    _checked(_libc.mount(*names, ctypes.c_ulong(flags), options.encode()))


def _make_all_read_only() -> None:
    attributes = struct.pack("4Q", READ_ONLY, 0, 0, 0)
    _system_call(MOUNT_SETATTR, AT_FDCWD, b"/", AT_RECURSIVE, attributes, len(attributes))


def _set_aside(folder: Path) -> int:
    """A copy of the mounts under it, which keep their flags. A container locks some as read-only."""
    return _system_call(OPEN_TREE, AT_FDCWD, bytes(folder), CLONE_TREE | AT_RECURSIVE | os.O_CLOEXEC)


def _put_back(copy: int, folder: Path) -> None:
    _system_call(MOVE_MOUNT, copy, b"", AT_FDCWD, bytes(folder.resolve()), FROM_DESCRIPTOR)


def _enter_own_mounts() -> None:
    user, group = os.geteuid(), os.getegid()
    if _libc.unshare(NEW_MOUNTS) < 0:
        if _libc.unshare(NEW_USERS | NEW_MOUNTS) < 0:
            raise _HasThreads
        files = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in files.items():
            Path("/proc/self", name).write_text(text)
    _mount("none", Path("/"), flags=MS_REC | MS_PRIVATE)  # so that nothing below is seen by other processes


def _discard_writes(throwaway: Sequence[Path], writable: Sequence[Path], spare: Path, limit: int) -> None:
    """Makes every mount read-only, and lays a layer in memory over each throwaway folder."""
    _enter_own_mounts()
    _mount("tmpfs", spare, "tmpfs", options=f"size={limit}")
    # By descriptor, since a layer may come to hide them, and since mount options cannot hold every path.
    lower = {folder: _opened(folder) for folder in sorted(set(throwaway))}
    real, memory = {folder: _set_aside(folder) for folder in sorted(set(writable))}, _set_aside(spare)
    _make_all_read_only()
    _put_back(memory, spare)
    layers = _opened(spare)
    mounts = _mount_points()
    covered: list[Path] = []
    for number, (folder, source) in enumerate(lower.items()):
        is_hidden = any(
            folder.is_relative_to(mount) and mount.is_relative_to(parent) and mount != parent
            for parent in covered
            for mount in mounts
        )
        if not is_hidden and any(map(folder.is_relative_to, covered)):
            continue
        inner = {
            mount: _opened(mount)
            for mount in mounts
            if mount.is_relative_to(folder) and mount not in (folder, spare) and os.access(mount, os.F_OK)
        }
        with suppress(OSError):  # it then stays read-only
            _lay_over(folder, source, layers / str(number))
            covered.append(folder)
            for mount, descriptor in inner.items():
                _mount(descriptor, mount, flags=MS_BIND | MS_REC)
    for folder, copy in real.items():
        _put_back(copy, folder)
    if not all(any(map(folder.is_relative_to, covered)) for folder in throwaway[:1]):
        raise OSError("The code's own folder cannot be covered.")


def _opened(path: Path) -> Path:
    return Path(f"/proc/self/fd/{os.open(path, os.O_PATH)}")


def _mount_points() -> list[Path]:
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    return [Path(os.fsdecode(line.split()[4].decode("unicode_escape").encode("latin-1"))) for line in lines]


def _lay_over(folder: Path, source: Path, layer: Path) -> None:
    for part in ("upper", "work"):
        (layer / part).mkdir(parents=True)
    (layer / "upper").chmod(folder.stat().st_mode)
    options = f"lowerdir={source},upperdir={layer}/upper,workdir={layer}/work,userxattr"
    _mount("overlay", folder, "overlay", options=options)


def _refuse_writes(writable: Iterable[Path]) -> None:
    rights = WRITE_RIGHTS[min(_system_call(LANDLOCK_CREATE, None, 0, 1), max(WRITE_RIGHTS))]
    rules = _system_call(LANDLOCK_CREATE, struct.pack("Q", rights), 8, 0)
    for folder in writable:
        _system_call(LANDLOCK_ADD, rules, 1, struct.pack("=Qi", rights, os.open(folder, os.O_PATH)), 0)
    _checked(_libc.prctl(NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    _system_call(LANDLOCK_RESTRICT, rules, 0)


if __name__ == "__main__":  # prints the best protection that this machine allows, or nothing
    import sys

    scratch = Path(sys.argv[1])
    (scratch / "covered").mkdir()
    (scratch / "spare").mkdir()
    print(protect([scratch / "covered"], [], scratch / "spare", 2**20) or "")
