"""Holds a worker under a memory cap."""

import re
import resource
from pathlib import Path

# Libraries' code becomes resident as it is first run, which no limit on allocations holds back.
LIBRARY_BYTES = 192 * 2**20


def cap_memory(cap: int) -> None:
    """From here on, allocations fail once they would take the resident size past the cap."""
    status = Path("/proc/self/status").read_text()
    sizes = {name: int(size) * 1024 for name, size in re.findall(r"(Vm\w+):\s+(\d+) kB", status)}
    taken = sizes["VmRSS"] + LIBRARY_BYTES
    if taken >= cap:
        raise MemoryError(f"the framework alone takes {taken / 2**20:,.0f} MiB, past --memory-cap")
    limit = sizes["VmData"] + cap - taken
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    soft = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
    resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
