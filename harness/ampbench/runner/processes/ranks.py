"""A node's ranks, as the framework's own launcher (torchrun) starts them.

Each is a fork server. A round's workers are forked from those, so the launcher runs once for many rounds.
"""

import socket
import tempfile
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from ampbench.runner.processes.forking import Forker
from ampbench.runner.processes.logs import last_words
from ampbench.runner.processes.process import WorkerFailure
from ampbench.runner.processes.supervision import Start, Supervised, afresh, readable


class Ranks:
    def __init__(self, command: Sequence[str], variables: Mapping[str, str], log: Path) -> None:
        """The command gets one more argument: the address at which each rank is to call."""
        self._forkers: dict[int, Forker] = {}
        with ExitStack() as cleanup:
            address = f"{cleanup.enter_context(tempfile.TemporaryDirectory(prefix='ampbench-'))}/ranks"
            self._listener = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            self._listener.bind(address)
            self._listener.listen(socket.SOMAXCONN)
            self._launcher = Supervised(afresh([*command, address], variables), log)
            self._cleanup = cleanup.pop_all()

    def await_ranks(self, count: int, limit: float, tick: Callable[[], None]) -> None:
        def waiting() -> None:
            if (code := self._launcher.child.poll()) is not None:
                self._launcher.log.settle()
                said = last_words(self._launcher.log.path)
                raise WorkerFailure("failed", f"The ranks' launcher exited with status {code}.{said}")
            tick()

        while len(self._forkers) < count:
            if not readable(self._listener, limit, waiting):
                raise WorkerFailure("timeout", f"The ranks had not started after {limit:g} s.")
            channel, _ = self._listener.accept()
            forker = self._cleanup.enter_context(closing(Forker(channel)))
            self._forkers[int(channel.recv(256))] = forker
            if not forker.becomes_ready(limit, waiting):
                reason = "The framework opens the device as it is imported. Pass --no-fork."
                raise WorkerFailure("failed", reason)

    def start(self, rank: int) -> Start:
        # The launcher gives each rank a session, from which no group of the harness's can be joined.
        return lambda _, descriptors: self._forkers[rank].fork(0, descriptors)

    def close(self) -> None:
        self._launcher.kill()
        self._cleanup.close()


class RankPool:
    """The ranks that have been started, by the port at which they met. Cells that are alike share them."""

    def __init__(self) -> None:
        self.started: dict[int, Ranks] = {}
        self._ports: dict[Hashable, int] = {}
        self._users: Counter[int] = Counter()
        self._retired: set[int] = set()

    def port_for(self, needs: Hashable) -> int:
        """Cells with the same needs get the same port. The first node chooses for all."""
        if needs not in self._ports:
            with socket.socket() as probe:
                probe.bind(("", 0))
                self._ports[needs] = probe.getsockname()[1]
        return self._ports[needs]

    @contextmanager
    def holding(self, port: int) -> Iterator[None]:
        self._users[port] += 1
        try:
            yield
        finally:
            self._users[port] -= 1
            self._close_if_done(port)

    def retire(self, port: int) -> None:
        """Follows a failure, which may have been the launcher's. Other cells' workers run on meanwhile."""
        self._ports = {needs: other for needs, other in self._ports.items() if other != port}
        self._retired |= self.started.keys() & {port}
        self._close_if_done(port)

    def close(self) -> None:
        while self.started:
            self.started.popitem()[1].close()

    def _close_if_done(self, port: int) -> None:
        if port in self._retired and not self._users[port]:
            self._retired.remove(port)
            self.started.pop(port).close()
