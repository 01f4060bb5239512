"""What the harness can ask of a worker. Each public method is a command."""

import gc
import platform
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ampbench.errors import TaskError, Unsupported
from ampbench.protocols.framework import Adapter, Setting
from ampbench.protocols.subject import Subject
from ampbench.protocols.task import Stepper, Task
from ampbench.worker.audit import engagement, numerics
from ampbench.worker.convergence import Learner
from ampbench.worker.loading import import_builder, seed_python
from ampbench.worker.timing import TimedLoop

Reply = dict[str, Any]
# Enough for a residual branch that starts at zero to carry signal.
FRESH_STEPS = 3


class Worker:
    adapter_type: type[Adapter] | None = None
    _adapter: Adapter
    _setting: Setting
    _builder: Callable[[], object]
    _loop: TimedLoop
    _subject: Subject
    _learner: Learner

    def load(self, adapter: str) -> Reply:
        gc.disable()  # a framework's import makes a great many objects and no garbage
        self.adapter_type = resolve_name(adapter)
        gc.freeze()
        gc.enable()
        return {}

    def probe(self) -> Reply:
        assert self.adapter_type
        return {
            "build": {**self.adapter_type.describe_build(), "Python": platform.python_version()},
            "packages": {
                str(each.metadata["Name"]).lower(): each.version for each in metadata.distributions()
            },
        }

    def configure(self, setting: Reply, builder: str, batch_size: int, arguments: Reply) -> Reply:
        assert self.adapter_type
        self._setting = Setting(**setting)
        seed_python(self._setting.seed)
        self._adapter = self.adapter_type(self._setting)
        self._builder = import_builder(builder, batch_size, arguments)
        return {}

    def prepare(self) -> Reply:
        started = time.perf_counter()
        built = self._build()
        self._loop = TimedLoop(self._adapter.stepper(built) if isinstance(built, Task) else built)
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

    def audit_operators(self, train_first: bool) -> Reply:
        mode = self._setting.mode
        task = self._task()
        subject = self._adapter.subject(task, "train" if train_first else mode)
        for _ in range(FRESH_STEPS * train_first):
            subject.stepper.step()
        weights = subject.weights()
        if train_first and mode != "train":
            subject = self._adapter.subject(self._task(), mode)
        self._subject = subject
        batch = subject.next_batch()
        found = engagement.census(subject, batch)
        subject.load(weights)
        if self._setting.format in ("fp32", "tf32"):
            found |= engagement.probe_float32(subject)
        parameters = sum(weights[name].size for name in subject.trainable())
        return found | {
            "parameters": parameters,
            "batch_size": batch.samples,
            "input_shape": batch.sample_shape,
        }

    def audit_baseline(self, formats: list[str], path: str) -> Reply:
        return numerics.audit_baseline(self._subject, formats, Path(path))

    def audit_cell(self, path: str | None) -> Reply:
        return numerics.audit_cell(self._subject, self._setting.format, Path(path) if path else None)

    def audit_kernels(self) -> Reply:
        return {"tensor_core_share": engagement.tensor_core_share(self._subject.kernel_seconds())}

    def start_learning(self, data: str, batch_size: int, channels_last: bool) -> Reply:
        task, seed = self._task(), self._setting.seed
        self._learner = Learner(self._adapter, task, Path(data), batch_size, channels_last, seed)
        return {"settings": self._adapter.settings()}

    def learn_epoch(self) -> Reply:
        return self._learner.epoch()

    def _build(self) -> Task | Stepper:
        self._adapter.enforce_precision()
        built = self._builder()
        self._adapter.enforce_precision()
        if not isinstance(built, (Task, Stepper)):
            raise TaskError(f"The builder must return an ampbench.Task, not {type(built).__name__}.")
        return built

    def _task(self) -> Task:
        built = self._build()
        if not isinstance(built, Task):
            raise Unsupported("The workload brings its own stepper, which cannot be looked into.")
        return built
