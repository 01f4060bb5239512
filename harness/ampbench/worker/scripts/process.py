"""Runs a script as `__main__` on the worker's main thread, while another thread answers the harness."""

import os
import runpy
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from ampbench.errors import TaskError
from ampbench.worker.scripts.protection import REFUSED, protect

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


class Refusal(BaseException):
    """Ends the script with this error. It is no Exception, so that the script's own handlers let it pass."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class ScriptProcess:
    """The two threads never run at once: the script is paused whenever the harness is being answered."""

    def __init__(self, source: str, arguments: list[str], scratch: Path, allow_writes: bool) -> None:
        """`source` is a file or a module's name."""
        self._source, self._arguments, self._scratch, self._allow_writes = (
            source,
            arguments,
            scratch,
            allow_writes,
        )
        self._go, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        self.before_start: Callable[[], None] = lambda: None
        self.protection: str | None = None
        self.ended = False
        self.error: BaseException | None = None

    def resume(self) -> None:
        """Returns when the script pauses or ends."""
        if not self.ended:
            self._go.release()
            self._paused.acquire()

    def pause(self) -> None:
        """On the script's thread."""
        self._paused.release()
        self._go.acquire()

    def run(self) -> None:
        """On the main thread."""
        self._go.acquire()
        try:
            self._set_up()
            self.before_start()
            if self._source.endswith(".py"):
                runpy.run_path(sys.argv[0], run_name="__main__")
            else:
                runpy.run_module(self._source, run_name="__main__", alter_sys=True)
        except Refusal as refusal:
            self.error = refusal.error
        except SystemExit as error:
            self.error = error if error.code else None
        except BaseException as error:
            self.error = error
        self.ended = True
        self._paused.release()

    def protect_files(self) -> None:
        """Must come before any other thread is started."""
        path = Path(self._source).expanduser()
        self._folder = path.parent if self._source.endswith(".py") else Path.cwd()
        self._scratch.mkdir(parents=True, exist_ok=True)
        # Short, since sockets are made in it.
        self._temporary = tempfile.mkdtemp(prefix="", dir=self._scratch.parent)
        if not self._allow_writes:
            throwaway = [
                self._folder,
                *self._named_folders(),
                Path.cwd(),
                Path.home(),
                Path(tempfile.gettempdir()),
            ]
            throwaway = [
                each.resolve() for each in throwaway if each.is_dir() and each.resolve() != Path("/")
            ]
            caches = [each for each in _model_caches() if not self._folder.is_relative_to(each)]
            spare = Path(tempfile.mkdtemp(dir=self._scratch.parent))
            self.protection = protect(throwaway, [self._scratch.parent, *caches], spare)
            if not self.protection:
                raise TaskError(
                    "This machine cannot keep the script from writing. Pass --allow-writes to let it."
                )

    def advice(self, error: BaseException) -> str | None:
        """On an error that the protection may have caused."""
        if not self.protection or not any(
            text in str(error) for text in ("Read-only file", "Permission denied")
        ):
            return None
        where = (
            "Only $TMPDIR may be written to here."
            if self.protection == REFUSED
            else "Name that folder among its arguments, and its writes there are thrown away."
        )
        return f"ampbench refused the write, to protect your files. {where} Or pass --allow-writes."

    def _named_folders(self) -> list[Path]:
        """Where its arguments may tell it to write: for each path, the nearest folder that exists."""
        paths = (
            self._folder / Path(each.rpartition("=")[2]).expanduser()
            for each in self._arguments
            if "/" in each
        )
        return [next(folder for folder in (path, *path.parents) if os.path.isdir(folder)) for path in paths]  # noqa: PTH112

    def _set_up(self) -> None:
        os.chdir(self._folder)  # again, if it is here already: the folder has been covered since
        is_file = self._source.endswith(".py")
        sys.argv = [str(Path(self._source).expanduser()) if is_file else self._source, *self._arguments]
        sys.path.insert(0, str(self._folder))
        if not is_file:
            sys.path.append(str(self._folder / "src"))
        private = {"TMPDIR": self._temporary, "MLFLOW_TRACKING_URI": f"sqlite:///{self._temporary}/mlflow.db"}
        caches = {name: str(self._scratch / name) for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")}
        os.environ.update(NO_TRACKERS | private | caches)
        tempfile.tempdir = None


def _model_caches() -> list[Path]:
    """Downloaded weights are kept, or every round would fetch them again."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    usual = {"HF_HOME": cache / "huggingface", "TORCH_HOME": cache / "torch"}
    return [Path(os.environ.get(name) or folder).resolve() for name, folder in usual.items()]
