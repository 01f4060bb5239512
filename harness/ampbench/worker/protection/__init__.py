"""Keeps the user's code from changing their files, or anything over the network, while it is measured.

It guards against accidents, such as a checkpoint that is overwritten. It is no sandbox for hostile code.
"""

import getpass
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ampbench.figures import size
from ampbench.messages.outcome import BY_PYTHON, DISCARDED, FULL_DISK, Guard, Workspace
from ampbench.worker.protection import kernel
from ampbench.worker.protection.clients import stop_client_writes
from ampbench.worker.protection.files import Shadow, move_where_renaming_is_refused
from ampbench.worker.protection.http import stop_http_writes

NO_TRACKERS = {
    "WANDB_MODE": "disabled",
    "COMET_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "COMET_AUTO_LOG_DISABLE": "1",
    "CLEARML_OFFLINE_MODE": "1",
    "NEPTUNE_MODE": "debug",
    "SWANLAB_MODE": "disabled",
    "DVCLIVE_TEST": "1",
    "DISABLE_MLFLOW_INTEGRATION": "TRUE",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
MOST_NAMED = 20  # of the requests that were stopped
NEARLY_FULL = 2**20  # bytes free
LONGEST_TMPDIR = 75  # so that multiprocessing's sockets fit in it


class Protection:
    """Must be made before the worker starts a thread. It tells the harness through the workspace's diary."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._guard = workspace, workspace.guard
        self._diary = os.open(workspace.diary, os.O_WRONLY | os.O_APPEND)
        self._spare = Path(workspace.spare)
        self._shadow: Shadow | None = None
        self._files: str | None = None
        self._stopped: list[str] = []
        self._modules: set[str] = set()
        self._generated = (workspace.shared, *map(str, [*_library_homes().values(), _compiler_cache()]))
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(_compiler_cache()))  # whose default is in TMPDIR
        if self._guard:
            self._protect(self._guard)
        if self._guard or len(workspace.temporary) <= LONGEST_TMPDIR:
            os.environ["TMPDIR"] = tempfile.tempdir = workspace.temporary  # a killed worker leaves nothing

    def note_imports(self) -> None:
        """The user's own files, so that an edit between two rounds is noticed."""
        if self._guard and (names := sys.modules.keys() - self._modules):
            self._modules |= names
            files = (getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in names)
            not_own = (*self._generated, f"{Path(os.__file__).parent}/")
            for file in (file for file in files if isinstance(file, str) and "-packages/" not in file):
                if not file.startswith(not_own):
                    self._write(source=file)

    def explained(self, reason: str) -> str:
        """A failure's reason, with any part that the protection or a full disk had in it."""
        in_memory = self._files == DISCARDED
        is_full = (self._shadow and self._shadow.is_full) or (in_memory and _is_full(self._spare))
        if self._guard and is_full:
            return (
                f"Your code wrote over {size(self._guard.write_limit)}, the most that ampbench holds "
                "in order to throw it away. Have it write less, raise --write-limit or pass --allow-writes."
            )
        if FULL_DISK not in reason and _is_full(Path(self._workspace.temporary)):
            return f"{FULL_DISK} in the temporary folder. {reason}"
        if self._files and ("Read-only file" in reason or (self._shadow and "Permission denied" in reason)):
            where = "Name that folder among its arguments, and its writes there are thrown away."
            where = where if in_memory else "Only Python's own writes can be thrown away here."
            refused = f"ampbench refused the write, to protect your files. {where} Or pass --allow-writes."
            return f"{reason.rstrip('.')}. {refused}"
        if self._stopped:
            return (
                f"{reason.rstrip('.')}. Before that, ampbench stopped {self._stopped[-1]}. If your code "
                "needs its real answer, pass --allow-network."
            )
        return reason

    def _protect(self, guard: Guard) -> None:
        workspace = self._workspace
        os.environ.update(NO_TRACKERS, MLFLOW_TRACKING_URI=f"sqlite:///{workspace.temporary}/mlflow.db")
        if not guard.allow_writes:
            os.environ["TRITON_CACHE_DIR"] = f"{workspace.shared}/triton"
            self._protect_files(guard)
        if not guard.allow_network:
            stop_http_writes(self._note_stopped)
            stop_client_writes(self._note_stopped)

    def _protect_files(self, guard: Guard) -> None:
        here, homes = Path.cwd(), _library_homes()
        named = (*guard.folders, ".", str(Path.home()), tempfile.gettempdir())
        own = [Path(folder).resolve() for folder in named]
        precious = (own[0], here, Path.home(), *homes.values())
        caches = [
            cache
            for cache in _download_caches(homes)
            if not any(folder.is_relative_to(cache) for folder in precious)
        ]
        for cache in caches:
            with suppress(OSError):
                cache.mkdir(parents=True, exist_ok=True)
        writable = [Path(self._workspace.shared), *map(Path, kernel.SYSTEM_FOLDERS), *caches]
        throwaway = [folder for folder in (*own, *homes.values()) if folder.is_dir() and folder != Path("/")]
        self._files = kernel.protect(throwaway, writable, self._spare, guard.write_limit) or BY_PYTHON
        os.chdir(here)  # again, since it has been covered
        move_where_renaming_is_refused()
        # A folder with other mounts inside it cannot be covered without privileges.
        covered = [folder for folder in throwaway if self._files == DISCARDED and not _is_read_only(folder)]
        if covered != throwaway:
            self._shadow = Shadow(self._spare, [*writable, *covered], guard.write_limit)
            self._shadow.install()
        self._write(files=self._files)

    def _note_stopped(self, what: str) -> None:
        if what not in self._stopped and len(self._stopped) < MOST_NAMED:
            self._stopped.append(what)
            self._write(stopped=what)

    def _write(self, **entry: str) -> None:
        os.write(self._diary, f"{json.dumps(entry)}\n".encode())


def _is_full(folder: Path) -> bool:
    return shutil.disk_usage(folder).free < NEARLY_FULL


def _is_read_only(folder: Path) -> bool:
    return bool(os.statvfs(folder).f_flag & os.ST_RDONLY)


def _folder(variable: str, usual: Path) -> Path:
    return Path(os.environ.get(variable) or usual).expanduser().resolve()


def _library_homes() -> dict[str, Path]:
    cache = _folder("XDG_CACHE_HOME", Path.home() / ".cache")
    usual = {
        "HF_HOME": cache / "huggingface",
        "TORCH_HOME": cache / "torch",
        "KERAS_HOME": Path.home() / ".keras",
    }
    return {variable: _folder(variable, folder) for variable, folder in usual.items()}


def _compiler_cache() -> Path:
    user = f"uid_{os.getuid()}"
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    return _folder("TORCHINDUCTOR_CACHE_DIR", Path(tempfile.gettempdir(), f"torchinductor_{user}"))


def _download_caches(homes: dict[str, Path]) -> Iterator[Path]:
    """These stay writable, or every round would fetch and compile again. Checkpoints lie beside them."""
    yield _folder("HF_HUB_CACHE", _folder("HUGGINGFACE_HUB_CACHE", homes["HF_HOME"] / "hub"))
    yield _folder("HF_XET_CACHE", homes["HF_HOME"] / "xet")
    yield _folder("HF_DATASETS_CACHE", homes["HF_HOME"] / "datasets")
    yield homes["TORCH_HOME"] / "hub"
    yield _compiler_cache()
    if homes["KERAS_HOME"].is_dir():
        yield from (homes["KERAS_HOME"] / name for name in ("datasets", "models"))
