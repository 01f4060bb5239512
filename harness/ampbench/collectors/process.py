"""CPU time and resident memory of a worker and its descendants, such as data loaders."""

import os
import time
from contextlib import suppress

import psutil

from ampbench.protocols.collector import Missing, Readings
from ampbench.protocols.device import Device


class ProcessCollector:
    def __init__(self, device: Device) -> None:
        self._most_cpu_seconds = 0.0

    def read(self, pids: frozenset[int]) -> Readings:
        cpu_seconds, rss_bytes = 0.0, 0
        for pid in pids:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                times, rss = process.cpu_times(), process.memory_info().rss
                # A child that has ended lives on in its parent's totals.
                cpu_seconds += times.user + times.system + times.children_user + times.children_system
                rss_bytes += rss
        if not rss_bytes:
            return dict.fromkeys(("cpu_seconds", "rss_bytes"), Missing("the worker had ended"))
        # A child that ends between two reads is briefly in nobody's totals.
        self._most_cpu_seconds = max(self._most_cpu_seconds, cpu_seconds)
        return {
            "cpu_seconds": round(self._most_cpu_seconds, 3),
            "rss_bytes": rss_bytes,
            "others_cpu_seconds": round(_busy_seconds() - self._most_cpu_seconds - time.process_time(), 3),
        }

    def close(self) -> None:
        pass


def descendants(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def _busy_seconds() -> float:
    """Counts the cores that workers may use. Time that a hypervisor takes is somebody else's too."""
    cores = psutil.cpu_times(percpu=True)
    usable = (cores[index] for index in os.sched_getaffinity(0) if index < len(cores))
    return sum(core.user + core.nice + core.system + core.steal for core in usable)
