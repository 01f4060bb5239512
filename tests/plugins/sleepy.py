"""A framework that starts at once and sleeps in place of arithmetic, for tests of the runner."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from ampbench import Size, Workload
from ampbench.protocols.framework import Framework
from ampbench.protocols.precision import STANDARD_PRECISIONS
from ampbench.protocols.task import Health, Prepared
from ampbench.worker.experiments.kernels import exact_product

FRAMEWORK = Framework(
    title="Sleepy",
    modules=("sleepy",),
    adapter="sleepy:Adapter",
    precisions=STANDARD_PRECISIONS,
    variables=lambda setting: {"SLEEPY_PRECISION": setting.precision},
    forkable=True,
)
SIZE = Size(4, {"live": 0.0, "fault": "none"})
NAP = Workload("Sleeps", {"sleepy": "sleepy:Nap"}, standard=SIZE, small=SIZE)
PAUSE = [sys.executable, "-c", "import time; time.sleep(120)"]


def diary(event):
    if path := os.environ.get("SLEEPY_DIARY"):
        with Path(path).open("a") as file:
            print(os.environ["SLEEPY_PRECISION"], os.getpid(), event, file=file)


class Adapter:
    def __init__(self, setting):
        pass

    @staticmethod
    def describe_build():
        return {"version": os.environ.get("SLEEPY_VERSION", "1")}

    def enforce_precision(self):
        pass

    def settings(self):
        return {"visible": os.environ["CUDA_VISIBLE_DEVICES"]}

    def operator_tools(self):
        return OperatorTools()

    def reset_memory_peaks(self):
        diary("warm")

    def memory_peaks(self):
        diary("finish")
        return {}

    @staticmethod
    def is_out_of_memory(error):
        return False


class OperatorTools:
    def operation(self, left, right):
        fault = os.environ.get("SLEEPY_LAB") if os.environ["SLEEPY_PRECISION"] == "fp16" else None
        time.sleep(120 * (fault == "hang"))
        return lambda: exact_product(left, right) * (1.1 if fault == "wrong" else 1)

    def wait(self, result):
        pass

    def to_host(self, result):
        return result


class Nap:
    def __init__(self, batch_size, live, fault):
        self.batch_size, self.live = batch_size, bool(live)
        self.fault = fault if os.environ["SLEEPY_PRECISION"] == "fp16" else "none"
        diary("build")
        # A file named for a precision holds what befalls each of its next workers, a line each.
        script = Path(f"{os.environ['SLEEPY_PRECISION']}.faults")
        if script.exists():
            self.fault, _, rest = script.read_text().partition("\n")
            script.write_text(rest)
        if fault == "hungry" and batch_size > (5 if os.environ["SLEEPY_PRECISION"] == "fp32" else 10):
            raise MemoryError
        if fault == "child":
            diary(f"child={subprocess.Popen(PAUSE).pid}")

    def prepare(self):
        return Prepared(live_data=self.live)

    def step(self):
        if self.fault == "hang":
            time.sleep(120)
        if self.fault.startswith("SIG"):
            os.kill(os.getpid(), signal.Signals[self.fault])
        if self.fault == "oom":
            raise MemoryError
        if self.fault == "exit":
            os._exit(3)
        if self.fault == "orphan":
            if not os.fork():
                time.sleep(120)  # keeps the reply pipe open
            os.abort()
        time.sleep(0.002)
        return self.batch_size

    def synchronise(self):
        pass

    def check(self):
        return Health()


class FanCollector:
    def __init__(self, device):
        pass

    def read(self, pids):
        if os.environ.get("SLEEPY_BROKEN_FAN"):
            raise RuntimeError("stuck")
        return {"fan_rpm": 1200}

    def close(self):
        pass
