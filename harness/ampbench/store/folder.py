"""Claims a run folder for writing. A stored run is never overwritten."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import filelock

from ampbench.errors import UsageError
from ampbench.text import slug

RESULTS = Path("results")
MANIFEST = "run.json"
LOCK = ".lock"
LOGS = "logs"
JOBS = "jobs"
COMMAND = f"{LOGS}/command.txt"


def new_folder(workload: str) -> Path:
    """Makes results/DATE-TIME-NAME."""
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{slug(workload.rpartition('/')[2])}"
    for attempt in itertools.count(1):
        folder = RESULTS / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise UsageError(f"Cannot make {folder}: {error.strerror}. Choose a folder with --out.") from None
        break
    return folder


def write_whole(path: Path, content: bytes) -> None:
    """A full disk or a kill leaves what was there before."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def begun_runs() -> list[Path]:
    """Under results/, newest first. Some may have been stopped before they stored anything."""
    marks = [*RESULTS.glob(f"*/{MANIFEST}"), *RESULTS.glob(f"*/{COMMAND}")]
    marks.sort(key=lambda path: path.stat().st_mtime, reverse=True)
    return list(dict.fromkeys(RESULTS / path.relative_to(RESULTS).parts[0] for path in marks))


def start_command(folder: Path) -> str | None:
    """The command that began the run. It is written first, since a framework may take minutes to install."""
    path = folder / COMMAND
    return path.read_text(encoding="utf-8", errors="replace").strip() if path.is_file() else None


def is_unused(folder: Path) -> bool:
    """Logs alone are left by a run that was stopped before it had anything to store."""
    return not folder.is_dir() or all(path.name in (LOCK, LOGS) for path in folder.iterdir())


def check_unused(folder: Path) -> None:
    if (folder / MANIFEST).exists():
        raise UsageError(f"{folder} already holds a run. Choose another --out, or finish it with --resume.")
    if not is_unused(folder):
        raise UsageError(f"{folder} is not empty. --out takes a new or empty folder.")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    lock = filelock.FileLock(folder / LOCK, blocking=False)
    try:
        (folder / LOGS).mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(f"Another ampbench is writing to {folder}.") from None
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()
