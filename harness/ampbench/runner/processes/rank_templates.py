"""A node's ranks, as the framework's own launcher (torchrun) starts them.

Each is a template. A round's workers are forked from those, so the launcher runs once for many rounds.
"""

import socket
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from ampbench.collectors.process import descendants
from ampbench.runner.processes.guardian import Guardian
from ampbench.runner.processes.logs import Log, last_words
from ampbench.runner.processes.process import Start, WorkerFailure, kill_all, readable
from ampbench.runner.processes.template import Forker


class RankTemplates:
    def __init__(
        self,
        command: Sequence[str],
        launcher: Sequence[str],
        adapter: str,
        variables: Mapping[str, str],
        log: Path,
    ) -> None:
        """With no `adapter`, the templates import nothing, and each worker does so itself."""
        self.retired = False
        self._forkers: dict[int, Forker] = {}
        with ExitStack() as cleanup:
            self._log = cleanup.enter_context(closing(Log(log)))
            address = f"{cleanup.enter_context(tempfile.TemporaryDirectory(prefix='ampbench-'))}/ranks"
            self._listener = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            self._listener.bind(address)
            self._listener.listen(socket.SOMAXCONN)
            self._guardian = cleanup.enter_context(closing(Guardian()))
            self._process = subprocess.Popen(
                [*command, "module", *launcher, command[-1], "rank", adapter, address],
                stdin=subprocess.DEVNULL,
                stdout=self._log.descriptor,
                stderr=self._log.descriptor,
                env=variables,
                process_group=self._guardian.group,
            )
            self._cleanup = cleanup.pop_all()

    def await_ranks(self, count: int, limit: float, tick: Callable[[], None]) -> None:
        def waiting() -> None:
            if (code := self._process.poll()) is not None:
                self._log.settle()
                raise WorkerFailure(
                    "failed", f"The ranks' launcher exited with status {code}.{last_words(self._log.path)}"
                )
            tick()

        while len(self._forkers) < count:
            if not readable(self._listener, limit, waiting):
                raise WorkerFailure("timeout", f"The ranks had not started after {limit:g} s.")
            channel, _ = self._listener.accept()
            self._forkers[int(channel.recv(256))] = forker = self._cleanup.enter_context(
                closing(Forker(channel))
            )
            if not forker.becomes_ready(limit, waiting):
                raise WorkerFailure(
                    "failed", "The framework opens the device as it is imported. Pass --no-fork."
                )

    def start(self, rank: int) -> Start:
        # The launcher gives each rank a session, from which the guardian's group cannot be joined.
        return lambda _, descriptors: self._forkers[rank].fork(0, descriptors)

    def close(self) -> None:
        if self._process.poll() is None:
            kill_all(descendants(self._process.pid))
        self._cleanup.close()
        self._process.wait()


class RankPool:
    """The ranks that have been started, by the port at which they met. Cells that are alike share them."""

    def __init__(self) -> None:
        self.templates: dict[int, RankTemplates] = {}
        self._ports: dict[Hashable, int] = {}
        self._users: Counter[int] = Counter()

    def port_for(self, likeness: Hashable) -> int:
        """The first node chooses for all."""
        if likeness not in self._ports:
            with socket.socket() as probe:
                probe.bind(("", 0))
                self._ports[likeness] = probe.getsockname()[1]
        return self._ports[likeness]

    @contextmanager
    def holding(self, port: int) -> Iterator[None]:
        self._users[port] += 1
        try:
            yield
        finally:
            self._users[port] -= 1
            self._sweep()

    def retire(self, port: int) -> None:
        """After a failure, which may have been the launcher's. Other cells' workers run on meanwhile."""
        self._ports = {likeness: each for likeness, each in self._ports.items() if each != port}
        if port in self.templates:
            self.templates[port].retired = True
        self._sweep()

    def close(self) -> None:
        while self.templates:
            self.templates.popitem()[1].close()

    def _sweep(self) -> None:
        for port in [port for port, each in self.templates.items() if each.retired and not self._users[port]]:
            self.templates.pop(port).close()
