"""The nodes of one job. Node 0 conducts the run, and the others do as it says."""

import json
import os
import secrets
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ampbench.runner.processes.supervision import TICK_SECONDS, readable

MEETING_SECONDS = 300.0
GREETING_SECONDS = 10.0
Message = dict[str, Any]


class NodeLink:
    """Another node. Each side waits for the other's line before it sends one."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(MEETING_SECONDS)
        self._connection, self._lines = connection, connection.makefile("rb")

    def send(self, message: Message) -> None:
        self._connection.sendall(json.dumps(message, default=float).encode() + b"\n")

    def receive(self, limit: float, tick: Callable[[], None] = lambda: None) -> Message:
        if not readable(self._connection, limit, tick):
            raise TimeoutError(f"Another node gave no answer in {limit:g} s.")
        if not (line := self._lines.readline()):
            raise ConnectionError("Another node has left the job.")
        return dict(json.loads(line))


class JobNode(NamedTuple):
    """This process's place among a job's nodes."""

    number: int = 0
    address: str = "127.0.0.1"  # of node 0
    links: Sequence[NodeLink] = ()  # for node 0 the others, in order; for the others, node 0


def meet(notice: Path, number: int, count: int, address: str) -> JobNode:
    """`notice` is a file that every node can read, and no other user."""
    if count == 1:
        return JobNode()
    links = [_call(notice, number, address)] if number else _await_others(notice, count, address)
    return JobNode(number, address, links)


def _await_others(notice: Path, count: int, address: str) -> list[NodeLink]:
    secret = secrets.token_hex(16)
    links: dict[int, NodeLink] = {}
    with socket.create_server((address, 0), backlog=count) as listener:
        listener.settimeout(MEETING_SECONDS)
        with os.fdopen(os.open(notice, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            json.dump({"port": listener.getsockname()[1], "secret": secret}, file)
        while len(links) < count - 1:
            connection, _ = listener.accept()
            connection.settimeout(GREETING_SECONDS)
            with suppress(OSError, ValueError):  # a stranger
                said, number = connection.recv(64).split()
                if secrets.compare_digest(said, secret.encode()):
                    links[int(number)] = NodeLink(connection)
                    links[int(number)].send({})
    notice.unlink()
    return [links[number] for number in range(1, count)]


def _call(notice: Path, number: int, address: str) -> NodeLink:
    deadline = time.monotonic() + MEETING_SECONDS
    while time.monotonic() < deadline:
        list(notice.parent.iterdir())  # makes a network file system look again
        with suppress(FileNotFoundError, ValueError):
            posted = json.loads(notice.read_text())
            connection = socket.create_connection((address, posted["port"]), MEETING_SECONDS)
            connection.sendall(f"{posted['secret']} {number}".encode())
            (link := NodeLink(connection)).receive(MEETING_SECONDS)
            return link
        time.sleep(TICK_SECONDS)
    raise TimeoutError("The job's first node never announced itself.")
