"""Runs every collector on one worker, during the windows in which it is timed."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ampbench import plugins
from ampbench.collectors.process import descendants
from ampbench.protocols.collector import Collector, Missing, Readings
from ampbench.protocols.device import Device

# Finding descendants reads every process on the machine, so it is done less often than sampling.
TREE_SECONDS = 1.0


class Sampler:
    """`write(kind, fields)` receives each sample, and once each reason for a missing reading."""

    def __init__(self, pid: int, device: Device, write: Callable[[str, dict[str, Any]], None]) -> None:
        self._pid = pid
        self._write = write
        self._pids = frozenset([pid])
        self._tree_read_at = 0.0
        self._started = time.monotonic()
        self._window = 0
        self._opened_at = 0.0
        self._explained: set[str] = set()
        self._collectors: dict[str, Collector] = {}
        for name in plugins.collectors:
            try:
                self._collectors[name] = plugins.collectors[name](device)
            except Exception as error:
                self._explain(name, f"the collector failed to start: {error!r}")

    @contextmanager
    def window(self, closing_sample: bool = True) -> Iterator[None]:
        """Readings at both edges give counters, such as CPU time, their exact span."""
        self._window += 1
        self._refresh_tree()
        self._opened_at = time.monotonic()
        self._record(edge=True)
        yield
        if closing_sample:
            self._refresh_tree()
            self._record(edge=True)

    def sample(self) -> None:
        self._refresh_tree()
        self._record(edge=False)

    def snapshot(self) -> dict[str, float]:
        """Gives the numbers that can be read now, outside any window."""
        self._read_tree()
        return {name: value for name, value in self._read().items() if isinstance(value, (int, float))}

    def close(self) -> None:
        for collector in self._collectors.values():
            with suppress(Exception):
                collector.close()

    def _refresh_tree(self) -> None:
        now = time.monotonic()
        # A command starts its children just after it starts itself.
        if now - self._tree_read_at >= TREE_SECONDS or now - self._started < TREE_SECONDS:
            self._read_tree()

    def _read_tree(self) -> None:
        self._pids = frozenset([self._pid, *(child.pid for child in descendants(self._pid))])
        self._tree_read_at = time.monotonic()

    def _record(self, edge: bool) -> None:
        elapsed = round(time.monotonic() - self._opened_at, 4)
        sample: dict[str, Any] = {"window": self._window, "elapsed": elapsed, "edge": edge}
        for name, value in self._read().items():
            if isinstance(value, Missing):
                self._explain(name, value.reason)
            sample[name] = None if isinstance(value, Missing) else value
        self._write("sample", sample)

    def _read(self) -> Readings:
        readings: Readings = {}
        for name, collector in self._collectors.items():
            try:
                readings |= collector.read(self._pids)
            except Exception as error:  # a faulty plugin must not cost the measurement
                self._explain(name, f"the collector failed: {error!r}")
        return readings

    def _explain(self, reading: str, reason: str) -> None:
        if reading not in self._explained:
            self._explained.add(reading)
            self._write("missing", {"reading": reading, "reason": reason})
