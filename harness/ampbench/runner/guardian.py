"""A process group that cannot outlive the harness."""

import os
import signal
import subprocess
from contextlib import suppress

# Its input closes however the harness ends, even by SIGKILL.
SCRIPT = "trap '' HUP INT TERM; read _; kill -KILL 0"


class Guardian:
    """Start children with `process_group=guardian.group`."""

    def __init__(self) -> None:
        self._shell = subprocess.Popen(["/bin/sh", "-c", SCRIPT], stdin=subprocess.PIPE, process_group=0)
        self.group = self._shell.pid

    def close(self) -> None:
        """Ends every process in the group."""
        if self._shell.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.group, signal.SIGKILL)
            self._shell.communicate()
