"""The environments that ampbench makes, in the user's cache folder.

One is built under a temporary name and renamed when whole, so a half-made one is never found.
"""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
from packaging.requirements import Requirement

from ampbench.errors import UsageError
from ampbench.protocols.framework import Wheels
from ampbench.runner.processes.supervision import ProcessGroup
from ampbench.runner.progress import REFRESH_SECONDS, Progress
from ampbench.text import listed, slug, without_home

RECORD = "ampbench.json"
OFFLINE = "AMPBENCH_OFFLINE"
INSTALL_SECONDS = 2 * 3600
REASON_LINES = 6


class InstallError(Exception):
    pass


@dataclass(frozen=True)
class Managed:
    folder: Path

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def ready(self) -> bool:
        # The interpreter is a link, and breaks when the Python behind it is removed.
        return (self.folder / RECORD).is_file() and self.python.exists()

    @property
    def record(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / RECORD).read_text()))

    @property
    def framework(self) -> str:
        return str(self.record["framework"])

    def describe(self) -> dict[str, Any]:
        files = (path for path in self.folder.rglob("*") if path.is_file() and not path.is_symlink())
        return {
            "name": self.folder.name,
            **self.record,
            "python": str(self.python),
            "bytes": sum(path.stat().st_size for path in files),
        }

    @contextmanager
    def held(self, mode: int = fcntl.LOCK_SH) -> Iterator[None]:
        """Runs share this lock, and removal needs it alone."""
        with (self.folder / RECORD).open("r+" if mode & fcntl.LOCK_EX else "r") as record:
            fcntl.flock(record, mode)
            yield


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ampbench"
    return Path(os.environ.get("AMPBENCH_CACHE_DIR") or default).expanduser().absolute() / "envs"


def existing() -> list[Managed]:
    return [Managed(record.parent) for record in sorted(cache_folder().glob(f"[!.]*/{RECORD}"))]


def having(framework: str, extras: Sequence[str]) -> list[Managed]:
    same = (made for made in existing() if made.framework == framework)
    return [made for made in same if set(extras) <= set(made.record["packages"])]


def locate(framework: str, ways: Sequence[Wheels], extras: Sequence[str]) -> Managed:
    digest = hashlib.sha256(repr((ways[0].packages, sorted(extras))).encode()).hexdigest()[:8]
    exact = Managed(cache_folder() / f"{slug(framework)}-{ways[0].kind}-{digest}")
    if exact.ready or not os.environ.get(OFFLINE):
        return exact
    # Made for another device, it may still run; if not, the diagnosis says why.
    return min(
        having(framework, extras),
        key=lambda made: (made.record["kind"] != ways[0].kind, made.record["kind"] == "cpu"),
        default=exact,
    )


def ensure(framework: str, ways: Sequence[Wheels], extras: Sequence[str], progress: Progress) -> Managed:
    """Gives the environment with these wheels and extra packages, made now if need be."""
    environment = locate(framework, ways, extras)
    if not environment.ready:
        with _sole_maker(environment.folder, [framework, *extras], progress):
            if not environment.ready:
                _make(environment, framework, ways, extras, progress)
    return environment


def ensure_spare(python: str, packages: Sequence[str], progress: Progress) -> Path:
    """Gives a folder with these packages for that interpreter, which may add it to its path."""
    version = subprocess.run([python, "-V"], capture_output=True, text=True).stdout.rpartition(".")[0]
    digest = hashlib.sha256(repr((version, packages)).encode()).hexdigest()[:8]
    if (folder := cache_folder().with_name("spare") / digest).exists():
        return folder
    with _sole_maker(folder, packages, progress):
        if not folder.exists():
            progress.say(f"Downloading {listed(packages)} into {without_home(str(folder))}")
            with tempfile.TemporaryDirectory(prefix=".", dir=cache_folder()) as draft:
                _uv(progress, "pip", "install", "--python", python, "--target", f"{draft}/site", *packages)
                folder.parent.mkdir(exist_ok=True)
                Path(draft, "site").rename(folder)
    return folder


def remove(environment: Managed) -> None:
    try:
        with environment.held(fcntl.LOCK_EX | fcntl.LOCK_NB):
            doomed = tempfile.mkdtemp(prefix=_draft_prefix(environment), dir=cache_folder())
            environment.folder.replace(doomed)
    except BlockingIOError:
        raise UsageError(f"{environment.folder.name} is in use by a run.") from None
    shutil.rmtree(doomed)


def _draft_prefix(environment: Managed) -> str:
    return f".{environment.folder.name}.draft-"


@contextmanager
def _sole_maker(folder: Path, contents: Sequence[str], progress: Progress) -> Iterator[None]:
    """Another ampbench may have made the folder by the time that this gives its turn."""
    if os.environ.get(OFFLINE):
        raise InstallError(f"{OFFLINE} is set, and no environment has {listed(contents)}.")
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(cache_folder() / f".{folder.name}.lock")
        try:
            held = lock.acquire(blocking=False)
        except filelock.Timeout:
            progress.say(f"Waiting for another ampbench, which is making {folder.name}.")
            held = lock.acquire(poll_interval=0.5)
        with held:
            yield
    except OSError as error:
        raise InstallError(f"{error}. AMPBENCH_CACHE_DIR names another folder for environments.") from None


def _make(
    target: Managed, framework: str, ways: Sequence[Wheels], extras: Sequence[str], progress: Progress
) -> None:
    for leftover in [target.folder, *cache_folder().glob(f"{_draft_prefix(target)}*")]:
        shutil.rmtree(leftover, ignore_errors=True)
    for wheels in ways:
        packages = [*wheels.packages, *extras]
        where = without_home(str(target.folder))
        progress.say(
            f"Downloading {_summary(packages)} ({wheels.kind}, about {wheels.download}) into {where}"
        )
        progress.doing(f"installing {framework}")
        with tempfile.TemporaryDirectory(prefix=_draft_prefix(target), dir=cache_folder()) as directory:
            draft = Managed(Path(directory) / "env")
            try:
                _uv(progress, "venv", "--relocatable", "--python", _python_request(wheels), str(draft.folder))
                flags = "--compile-bytecode", "--python", str(draft.python), *wheels.installer_flags
                _uv(progress, "pip", "install", *flags, *packages)
            except InstallError as error:
                if wheels is ways[-1]:
                    raise
                progress.say(f"That failed, so trying other wheels. {error}")
                continue
            record = {"framework": framework, "kind": wheels.kind, "packages": packages}
            record |= {"library_folders": wheels.library_folders} if wheels.library_folders else {}
            (draft.folder / RECORD).write_text(json.dumps(record))
            draft.folder.rename(target.folder)
            return


def _summary(packages: Sequence[str]) -> str:
    names = (package.partition(";")[0] for package in packages if _applies(package))
    shown = ("NVIDIA's libraries" if name.startswith("nvidia-") else name for name in names)
    return listed(dict.fromkeys(shown))


def _applies(requirement: str) -> bool:
    marker = Requirement(requirement).marker
    return marker is None or marker.evaluate()


def _python_request(wheels: Wheels) -> str:
    """Names this interpreter if it will do. Otherwise uv finds or fetches one."""
    if "{}.{}".format(*sys.version_info) in wheels.pythons:
        return sys.executable
    minors = [int(version.partition(".")[2]) for version in wheels.pythons]
    return f">=3.{min(minors)},<3.{max(minors) + 1}"


def _uv(progress: Progress, *arguments: str) -> None:
    try:
        from uv import find_uv_bin
    except ImportError:
        raise InstallError("Making an environment needs uv: pip install uv.") from None
    # Run from the cache, so that the settings of whatever project the user stands in do not apply.
    with closing(ProcessGroup()) as group:
        installer = subprocess.Popen(
            [find_uv_bin(), "--quiet", "--color", "never", *arguments],
            cwd=cache_folder(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            process_group=group.id,
        )
        for _ in range(int(INSTALL_SECONDS / REFRESH_SECONDS)):
            with suppress(subprocess.TimeoutExpired):
                said = installer.communicate(timeout=REFRESH_SECONDS)[1]
                break
            progress.tick()
        else:
            raise InstallError(f"uv had not finished after {INSTALL_SECONDS // 3600} hours.")
    if installer.returncode:
        raise InstallError("uv: " + " ".join(" ".join(said.splitlines()[:REASON_LINES]).split()))
