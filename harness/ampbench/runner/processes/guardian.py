"""A process group that cannot outlive the harness."""

import os
import signal
import subprocess
from contextlib import suppress

# Its input closes however the harness ends, even by SIGKILL.
SCRIPT = "trap '' HUP INT TERM; while read group; do others=\"$others -$group\"; done; kill -KILL $others 0"


class Guardian:
    """Start children with `process_group=guardian.group`."""

    def __init__(self) -> None:
        self._shell = subprocess.Popen(["/bin/sh", "-c", SCRIPT], stdin=subprocess.PIPE, process_group=0)
        self.group = self._shell.pid
        self._adopted: list[int] = []

    def adopt(self, group: int) -> None:
        """For a process in another session, which cannot join the group."""
        assert self._shell.stdin
        self._adopted.append(group)
        os.write(self._shell.stdin.fileno(), f"{group}\n".encode())

    def close(self) -> None:
        """Ends every process in the group."""
        if self._shell.returncode is None:
            for group in (*self._adopted, self.group):
                with suppress(ProcessLookupError):
                    os.killpg(group, signal.SIGKILL)
            self._shell.communicate()
