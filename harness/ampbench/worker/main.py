"""The worker's entry: answers the harness's commands, one JSON line each way.

Commands and replies have pipes of their own, so nothing that a workload prints can reach them.
"""

import faulthandler
import gc
import json
import os
import platform
import signal
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ampbench.errors import TaskError
from ampbench.protocols.framework import Adapter, Setting
from ampbench.protocols.task import Stepper, Task
from ampbench.worker.failure import describe_failure
from ampbench.worker.loading import call_builder, seed_python
from ampbench.worker.timing import TimedLoop

Reply = dict[str, Any]


class Worker:
    """Each public method is a command."""

    adapter_type: type[Adapter] | None = None
    _adapter: Adapter
    _loop: TimedLoop

    def load(self, adapter: str) -> Reply:
        gc.disable()  # a framework's import makes a great many objects and no garbage
        self.adapter_type = resolve_name(adapter)
        gc.freeze()
        gc.enable()
        return {}

    def probe(self) -> Reply:
        assert self.adapter_type
        return {**self.adapter_type.describe_build(), "python": platform.python_version()}

    def prepare(self, setting: dict[str, Any], builder: str, batch_size: int, arguments: Reply) -> Reply:
        assert self.adapter_type
        started = time.perf_counter()
        seed_python(setting["seed"])
        self._adapter = self.adapter_type(Setting(**setting))
        built = call_builder(builder, batch_size, arguments)
        stepper = self._adapter.stepper(built) if isinstance(built, Task) else built
        if not isinstance(stepper, Stepper):
            raise TaskError(f"The builder must return an ampbench.Task, not {type(built).__name__}.")
        self._loop = TimedLoop(stepper)
        return {
            "live_data": self._loop.prepared.live_data,
            "build_seconds": time.perf_counter() - started,
            "settings": self._adapter.settings(),
        }

    def warm_up(self, seconds: float, block_seconds: float) -> Reply:
        warm_up = self._loop.warm_up(seconds, block_seconds)
        self._adapter.reset_memory_peaks()
        return warm_up

    def measure(self, seconds: float) -> Reply:
        return {"blocks": self._loop.measure(seconds)}

    def finish(self) -> Reply:
        return dict(self._adapter.memory_peaks())


def main() -> None:
    command_fd, reply_fd = map(int, sys.argv[1:])
    for descriptor in (command_fd, reply_fd):
        os.set_inheritable(descriptor, False)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # the harness asks where a hung worker stands
    with suppress(OSError):
        # When memory runs out, Linux should end this worker and not the harness or a bystander.
        Path("/proc/self/oom_score_adj").write_text("1000")

    worker = Worker()
    with os.fdopen(command_fd) as commands, os.fdopen(reply_fd, "w") as replies:
        for line in commands:
            command = json.loads(line)
            try:
                reply = {"result": getattr(worker, command["name"])(**command["arguments"])}
            except BaseException as error:  # a workload may call sys.exit
                traceback.print_exc()
                reply = {"failure": describe_failure(error, worker.adapter_type)}
            print(json.dumps(reply), file=replies, flush=True)
