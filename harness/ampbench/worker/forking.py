"""Turns a worker that has imported its framework into a fork server, from which others are forked."""

import json
import os
import random
import socket
from contextlib import suppress
from pathlib import Path

HARMLESS_FILES = (
    "/dev/null",
    "/dev/zero",
    "/dev/random",
    "/dev/urandom",
    "/dev/shm/",
    "/dev/pts/",
    "/dev/tty",
)
MOST_PADDING = 2**16
_padding: list[bytearray] = []


def has_opened_a_device() -> bool:
    """A driver that has been started does not survive a fork."""
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            target = str(descriptor.readlink())
            if target.startswith("/dev/") and not target.startswith(HARMLESS_FILES):
                return True
    return False


def report_as_rank(address: str) -> int:
    """A rank inherits no descriptor through its launcher, so it calls the harness."""
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    channel.connect(address)
    channel.send(os.environ["LOCAL_RANK"].encode())
    return channel.detach()


def serve_forks(channel_fd: int) -> tuple[int, int] | None:
    """Returns in each child, with its command and reply pipes; and in the server, with None, at its end."""
    with socket.socket(fileno=channel_fd) as channel:
        channel.send(json.dumps(not has_opened_a_device()).encode())
        while True:
            message, descriptors, _, _ = socket.recv_fds(channel, 256, 3)
            if not message:
                return None
            request, number = json.loads(message)
            if request == "reap":
                answer = os.waitstatus_to_exitcode(os.waitpid(number, 0)[1])
            elif answer := os.fork():
                with suppress(OSError):  # whichever of the two comes first
                    os.setpgid(answer, number)
                for descriptor in descriptors:
                    os.close(descriptor)
            else:
                return _become_worker(number, *descriptors)
            channel.send(json.dumps(answer).encode())


def _become_worker(group: int, commands: int, replies: int, log: int) -> tuple[int, int]:
    os.setpgid(0, group)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.close(log)
    # Forks share their address layout. Moving the heap's end gives each its own alignment luck again.
    _padding.append(bytearray(random.SystemRandom().randrange(MOST_PADDING, 2 * MOST_PADDING)))
    return commands, replies
