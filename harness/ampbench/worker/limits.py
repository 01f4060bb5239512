"""Holds a worker under a memory cap."""

import re
import resource
from pathlib import Path


def cap_memory(cap: int) -> None:
    """From here on, allocations fail once they would take the resident size past the cap."""
    status = Path("/proc/self/status").read_text()
    sizes = {name: int(size) * 1024 for name, size in re.findall(r"(Vm\w+):\s+(\d+) kB", status)}
    if sizes["VmRSS"] >= cap:
        raise MemoryError(f"the framework alone takes {sizes['VmRSS'] / 2**20:,.0f} MiB, past --memory-cap")
    limit = sizes["VmData"] + cap - sizes["VmRSS"]
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    resource.setrlimit(
        resource.RLIMIT_DATA, (limit if hard == resource.RLIM_INFINITY else min(limit, hard), hard)
    )
