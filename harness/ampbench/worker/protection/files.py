"""Sends the writes that Python can see to a spare folder, where the kernel cannot throw them away."""

import errno
import os
import shutil
import stat
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ampbench.worker.protection.patching import wrap

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT
# Libraries that open a file in native code: a module, its function, and the position and name of its path.
NATIVE_WRITERS = (
    ("torch", "save", 1, "f"),
    ("torch.jit", "save", 1, "f"),
    *(
        (f"safetensors.{kind}", "save_file", 1, "filename")
        for kind in ("torch", "numpy", "flax", "tensorflow")
    ),
)
NATIVE_READERS = (("safetensors", "safe_open", 0, "filename"), ("torch.jit", "load", 0, "f"))
NATIVE_EDITORS = (("sqlite3", "connect", 0, "database"), ("sqlite3.dbapi2", "connect", 0, "database"))
SIZE_CHECK_SECONDS = 0.1
_lstat, _open = os.lstat, open


class Shadow:
    """A file that is written gets a twin under `root`, and is read from there afterwards."""

    def __init__(self, root: Path, writable: Sequence[Path], limit: int) -> None:
        self._root, self._limit = str(root), limit
        self._writable = tuple(f"{folder.resolve()}/" for folder in writable)
        self._removed: set[str] = set()
        self._is_empty, self._next_check, self.is_full = True, 0.0, False

    def install(self) -> None:
        for module in ("builtins", "io"):
            wrap(module, "open", self._open)
        wrap("os", "open", self._open_descriptor)
        wrap("os", "stat lstat access listdir scandir", partial(_with_path, self._to_read, 0, "path"))
        wrap("os", "chmod chown utime setxattr", self._change)
        wrap("os", "remove unlink rmdir", self._remove)
        wrap("os", "mkdir", self._make_folder)
        wrap("os", "rename replace", self._rename)
        wrap("os", "link symlink", partial(_with_path, self._to_replace, 1, "dst"))
        wrap("os", "truncate", partial(_with_path, self._to_edit, 0, "path"))
        wrap("h5py", "File.__init__", self._open_hdf5)
        for table, redirect in (
            (NATIVE_WRITERS, self._to_replace),
            (NATIVE_READERS, self._to_read),
            (NATIVE_EDITORS, self._to_edit),
        ):
            for module, function, position, name in table:
                wrap(module, function, partial(_with_path, redirect, position, name))

    def _guarded(self, path: Any, dir_fd: int | None = None) -> str | None:
        """Gives its full name, or None if it is no path or may be written."""
        if not (full := _full_name(path, dir_fd)) or f"{os.path.realpath(full)}/".startswith(self._writable):
            return None
        return full

    def _to_read(self, path: Any, dir_fd: int | None = None) -> Any:
        if self._is_empty or not (full := _full_name(path, dir_fd)):
            return path
        twin = self._root + full
        is_own = _exists(twin) and not (_is_folder(twin) and _exists(full))
        return twin if is_own or full in self._removed else path

    def _to_replace(self, path: Any, dir_fd: int | None = None) -> Any:
        if not (full := self._guarded(path, dir_fd)):
            return path
        self._check_size()
        self._is_empty, twin = False, Path(self._root + full)
        twin.parent.mkdir(parents=True, exist_ok=True)
        return str(twin)

    def _to_edit(self, path: Any, dir_fd: int | None = None) -> Any:
        full, twin = self._guarded(path, dir_fd), self._to_replace(path, dir_fd)
        if full and full not in self._removed and _exists(full) and not _exists(twin):
            if _is_folder(full):
                Path(twin).mkdir()
            else:
                with _open(full, "rb") as source, _open(twin, "wb") as copy:
                    shutil.copyfileobj(source, copy)
        return twin

    def _for_mode(self, path: Any, mode: str) -> Any:
        if "w" in mode:
            return self._to_replace(path)
        return self._to_edit(path) if set(mode) & set("ax+") else self._to_read(path)

    def _open(self, original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        return original(self._for_mode(file, mode), mode, *args, **kwargs)

    def _open_hdf5(
        self, original: Any, file: Any, name: Any, mode: str = "r", *args: Any, **kwargs: Any
    ) -> Any:
        return original(file, self._for_mode(name, mode), mode, *args, **kwargs)

    def _open_descriptor(self, original: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        writing = self._to_replace if flags & os.O_TRUNC else self._to_edit
        redirect = writing if flags & WRITE_FLAGS else self._to_read
        return original(redirect(path, kwargs.get("dir_fd")), flags, *args, **kwargs)

    def _change(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        """A permission or a date of the user's own file stays as it is."""
        if not self._guarded(path := self._to_read(path, kwargs.get("dir_fd")), kwargs.get("dir_fd")):
            original(path, *args, **kwargs)

    def _remove(self, original: Any, path: Any, *, dir_fd: int | None = None) -> None:
        if not (full := self._guarded(path, dir_fd)):
            return original(path, dir_fd=dir_fd)  # type: ignore[no-any-return]
        _lstat(self._to_read(full))  # which raises if there is nothing to remove
        if _exists(twin := self._root + full):
            shutil.rmtree(twin) if _is_folder(twin) else Path(twin).unlink()
        self._removed.add(full)
        self._is_empty = False
        return None

    def _make_folder(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        dir_fd = kwargs.get("dir_fd")
        if (full := self._guarded(path, dir_fd)) and _exists(self._to_read(full)):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
        original(self._to_replace(path, dir_fd), *args, **kwargs)

    def _rename(self, original: Any, src: Any, dst: Any, **folders: int | None) -> None:
        full = self._guarded(src, folders.get("src_dir_fd"))
        source = self._to_edit(src, folders.get("src_dir_fd"))
        original(source, self._to_replace(dst, folders.get("dst_dir_fd")), **folders)
        self._removed |= {full} if full else set()

    def _check_size(self) -> None:
        if not self.is_full and time.monotonic() > self._next_check:
            files = (f"{folder}/{name}" for folder, _, names in os.walk(self._root) for name in names)
            self.is_full = sum(_lstat(file).st_size for file in files if _exists(file)) > self._limit
            self._next_check = time.monotonic() + SIZE_CHECK_SECONDS
        if self.is_full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def move_where_renaming_is_refused() -> None:
    """An overlay refuses to rename a folder, and Landlock's first version to rename across folders."""

    def rename(original: Any, src: Any, dst: Any, **folders: int | None) -> None:
        try:
            original(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            source = Path(str(_full_name(src, folders.get("src_dir_fd"))))
            target = Path(str(_full_name(dst, folders.get("dst_dir_fd"))))
            if _is_folder(source):
                if target.exists():
                    target.rmdir()  # as a rename does, and only if it is empty
                shutil.copytree(source, target, symlinks=True)
                shutil.rmtree(source)
            else:
                draft = target.with_name(f".{target.name}.{os.getpid()}")  # so that no reader sees a part
                original(shutil.copy2(source, draft, follow_symlinks=False), target)
                source.unlink()

    wrap("os", "rename replace", rename)


def _with_path(
    redirect: Callable[..., Any], position: int, name: str, original: Any, /, *args: Any, **kwargs: Any
) -> Any:
    if len(args) > position:
        args = (*args[:position], redirect(args[position], kwargs.get("dir_fd")), *args[position + 1 :])
    elif name in kwargs:
        kwargs[name] = redirect(kwargs[name], kwargs.get("dir_fd"))
    return original(*args, **kwargs)


def _full_name(path: Any, dir_fd: int | None) -> str | None:
    """Gives None for a descriptor, an open file or SQLite's database in memory."""
    if not isinstance(path, (str, bytes, os.PathLike)) or (name := os.fsdecode(path)) in ("", ":memory:"):
        return None
    folder = "" if dir_fd is None else Path(f"/proc/self/fd/{dir_fd}").readlink()
    return os.path.abspath(Path(folder, name))  # noqa: PTH100


def _exists(path: Any) -> bool:
    try:
        return bool(_lstat(path))
    except OSError:
        return False


def _is_folder(path: Any) -> bool:
    return _exists(path) and stat.S_ISDIR(_lstat(path).st_mode)
