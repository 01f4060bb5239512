"""Claims a run folder for writing. A stored run is never overwritten."""

import itertools
import os
import shlex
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
RECIPE = "recipe.json"
PAGE, MARKDOWN, SUMMARY = "report.html", "report.md", "summary.csv"
REPORT_MARK = ".ampbench-report"
LOGS = "logs"
JOBS = "jobs"
GRAPHS = "graphs"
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
    """Lists the runs under results/, newest first. Some may have stopped before they stored anything."""
    marks = [*RESULTS.glob(f"*/{MANIFEST}"), *RESULTS.glob(f"*/{COMMAND}")]
    marks.sort(key=lambda path: path.stat().st_mtime, reverse=True)
    return list(dict.fromkeys(RESULTS / path.relative_to(RESULTS).parts[0] for path in marks))


def start_command(folder: Path) -> str | None:
    """Reads the command that began the run. It is written first, since installing may take minutes."""
    path = folder / COMMAND
    return path.read_text(encoding="utf-8", errors="replace").strip() if path.is_file() else None


def is_unused(folder: Path) -> bool:
    """Logs alone are left by a run that was stopped before it had anything to store."""
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    has_others_logs = LOGS in names and any((folder / LOGS).iterdir()) and not _holds_a_command(folder)
    return names <= {LOCK, LOGS} and not has_others_logs


def _holds_a_command(folder: Path) -> bool:
    return (start_command(folder) or "").startswith("ampbench ")


def check_unused(folder: Path) -> None:
    if (folder / MANIFEST).exists():
        raise UsageError(f"{folder} already holds a run. Choose another --out, or finish it with --resume.")
    if not is_unused(folder):
        raise UsageError(f"{folder} is not empty. --out takes a new or empty folder.")


def check_holds_no_report(folder: Path) -> None:
    """A watched command may have written files with the report's names into its new run's folder."""
    if taken := [name for name in (PAGE, MARKDOWN, SUMMARY) if (folder / name).exists()]:
        raise UsageError(
            f"What was measured wrote its own {folder / taken[0]}, which the report would replace. The run "
            f"is stored. For its report: ampbench report {shlex.quote(str(folder))} --out ANOTHER_FOLDER"
        )


def claim_for_a_report(folder: Path) -> None:
    """A report outside its run's folder may replace an earlier one, and nothing else."""
    if (folder / MANIFEST).exists():
        raise UsageError(
            f"{folder} holds a run, whose own report would be overwritten. Choose another --out."
        )
    if folder.is_dir() and any(folder.iterdir()) and not (folder / REPORT_MARK).exists():
        raise UsageError(f"{folder} is not empty. --out takes a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / REPORT_MARK).touch()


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
