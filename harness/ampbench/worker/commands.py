"""What the harness can ask of a worker. Each public method is a command."""

import gc
import importlib.util
import platform
import re
import time
import traceback
from dataclasses import replace
from functools import cache
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ampbench.errors import Unsupported
from ampbench.protocols.framework import Adapter, Setting
from ampbench.protocols.ranks import Copying, DataParallel
from ampbench.protocols.subject import Subject, Tunable, untimed
from ampbench.protocols.task import Prepared, Stepper
from ampbench.worker.audit import engagement, numerics
from ampbench.worker.convergence import Learner
from ampbench.worker.experiments import kernels
from ampbench.worker.experiments.copies import copy_rates
from ampbench.worker.experiments.memory import split_memory
from ampbench.worker.experiments.steps import StepExperiments
from ampbench.worker.failure import describe_failure
from ampbench.worker.limits import cap_memory
from ampbench.worker.loading import import_builder, seed_python
from ampbench.worker.teamwork import Neighbour, Rank
from ampbench.worker.timing import TimedLoop
from ampbench.worker.tuning import Tuning
from ampbench.worker.workbench import Workbench

Reply = dict[str, Any]


class Worker:
    adapter_type: type[Adapter] | None = None
    _adapter: Adapter
    _setting: Setting
    _bench: Workbench
    _stepper: Stepper
    _experiments: StepExperiments | None = None
    _misaligned: list[Reply]
    _loop: TimedLoop
    _subject: Subject
    _learner: Learner
    _tuning: Tuning
    _member: Rank | Neighbour

    def load(self, adapter: str) -> Reply:
        gc.disable()  # a framework's import makes a great many objects and no garbage
        self.adapter_type = resolve_name(adapter)
        gc.freeze()
        gc.enable()
        return {}

    def inventory(self, module: str) -> Reply:
        """What is installed, without importing it."""
        spec = importlib.util.find_spec(module)
        return {
            "folder": str(Path(spec.origin).parent) if spec and spec.origin else None,
            "packages": {
                re.sub(r"[_.]", "-", str(each.metadata["Name"]).lower()): each.version
                for each in metadata.distributions()
            },
        }

    def probe(self) -> Reply:
        assert self.adapter_type
        return {**self.adapter_type.describe_build(), "Python": platform.python_version()}

    def open(self, setting: Reply) -> Reply:
        assert self.adapter_type
        self._setting = Setting(**setting)
        if self._setting.device_module:
            importlib.import_module(self._setting.device_module)
        seed_python(self._setting.seed)
        self._adapter = self.adapter_type(self._setting)
        return {}

    def try_operations(self) -> Reply:
        return kernels.try_operations(self._adapter.lab())

    def configure(
        self,
        setting: Reply,
        builder: str,
        batch_size: int,
        arguments: Reply,
        images: Reply | None,
        memory_cap: int | None,
    ) -> Reply:
        self.open(setting)
        self._bench = Workbench(
            self._adapter, self._setting, import_builder(builder, arguments), batch_size, images
        )
        if memory_cap:
            cap_memory(memory_cap)
        return {}

    def prepare(self) -> Reply:
        started = time.perf_counter()
        self._stepper = self._bench.stepper()
        self._loop = TimedLoop(self._stepper)
        return self._as_prepared(self._loop.prepared, started)

    def prepare_neighbour(self, number: int, count: int) -> Reply:
        started = time.perf_counter()
        self._member = Neighbour(self._bench.stepper(), number, count)
        return self._as_prepared(self._member.prepared, started)

    def prepare_rank(self, backend: str, meeting: str, patience: float, comm_precision: str) -> Reply:
        assert isinstance(self._adapter, DataParallel)
        self._adapter.join(backend, meeting, patience)
        started = time.perf_counter()
        self._member = Rank(self._adapter.replica(self._bench.task(), comm_precision), self._adapter.agree)
        return self._as_prepared(self._member.prepared, started)

    def teamwork(self, what: str, **arguments: Any) -> Reply:
        reply = dict(getattr(self._member, what)(**arguments))
        if what == "warm_up":
            self._adapter.reset_memory_peaks()
        return reply

    def time_copies(self, source: int | None, target: int | None, size: int) -> Reply:
        if not isinstance(self._adapter, Copying):
            raise Unsupported("This framework's adapter cannot time copies.")
        return {"rates": copy_rates(self._adapter.copier(source, target, size), size)}

    def warm_up(self, seconds: float, block_seconds: float) -> Reply:
        warm_up = self._loop.warm_up(seconds, block_seconds)
        self._adapter.reset_memory_peaks()
        return warm_up

    def measure(self, seconds: float) -> Reply:
        return {"blocks": self._loop.measure(seconds)}

    def finish(self) -> Reply:
        return dict(self._adapter.memory_peaks())

    def audit_operators(self, train_first: bool) -> Reply:
        subject, _, weights, untrained = self._bench.subject(train_first)
        self._subject = subject
        batch = subject.next_batch()
        with untimed(subject):
            found = engagement.census(subject, batch)
        self._misaligned = found.get("misaligned", [])
        subject.load(weights)
        if self._setting.format in ("fp32", "tf32"):
            found |= engagement.probe_float32(subject)
        parameters = sum(weights[name].size for name in subject.trainable())
        return found | {
            "parameters": parameters,
            "batch_size": batch.samples,
            "input_shape": batch.sample_shape,
            "options": dict(self._setting.options),
            "untrained": untrained,
        }

    def audit_baseline(self, formats: list[str], path: str) -> Reply:
        return numerics.audit_baseline(self._subject, formats, Path(path))

    def audit_cell(self, path: str | None) -> Reply:
        with untimed(self._subject):
            return numerics.audit_cell(self._subject, self._setting.format, Path(path) if path else None)

    def audit_kernels(self) -> Reply:
        return {"tensor_core_share": engagement.tensor_core_share(self._subject.kernel_seconds())}

    def experiment(self, which: str, seconds: float) -> Reply:
        """One that cannot be made says why, and costs nothing else."""
        try:
            return self._experiment(which, seconds)
        except Exception as error:
            traceback.print_exc()
            failure = describe_failure(error, self.adapter_type)
            return {"failure": "Out of memory." if failure["status"] == "oom" else failure["reason"]}

    def start_tuning(self, train_first: bool) -> Reply:
        assert self.adapter_type
        exact = self.adapter_type(replace(self._setting, precision="fp32", format="fp32"))
        subject, task, weights, _ = self._bench.subject(train_first, trainer=exact)
        if not isinstance(subject, Tunable):
            raise Unsupported("This framework's layers cannot be kept in fp32 one by one.")
        subject.load(weights)
        self._tuning = Tuning(
            subject, self._setting.format, self._bench.reseeded_batches(), cache(lambda: exact.stepper(task))
        )
        return self._tuning.describe() | {"settings": self._adapter.settings()}

    def tuning(self, what: str, **arguments: Any) -> Reply:
        return dict(getattr(self._tuning, what)(**arguments))

    def start_learning(self, data: str, batch_size: int, channels_last: bool) -> Reply:
        task, seed = self._bench.task(), self._setting.seed
        self._learner = Learner(self._adapter, task, Path(data), batch_size, channels_last, seed)
        return {"settings": self._adapter.settings()}

    def learn_epoch(self) -> Reply:
        return self._learner.epoch()

    def _experiment(self, which: str, seconds: float) -> Reply:
        lab = self._adapter.lab()
        if which == "peaks":
            return kernels.peak_rates(lab, seconds)
        if which == "padding":
            return {"misaligned": kernels.time_padding(lab, self._misaligned)}
        if which == "memory":
            return {"memory_split": split_memory(self._subject.held(self._subject.next_batch()))}
        self._experiments = self._experiments or StepExperiments(
            self._stepper, lab, self._bench.build, self._bench.batch_size
        )
        return dict(getattr(self._experiments, which)(seconds))

    def _as_prepared(self, prepared: Prepared, started: float) -> Reply:
        return {
            "live_data": prepared.live_data,
            "build_seconds": time.perf_counter() - started,
            "settings": self._adapter.settings(),
        }
