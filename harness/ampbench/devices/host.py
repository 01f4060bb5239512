"""What surrounds the devices: the container, and the shared memory that data loaders need."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from ampbench.protocols.finding import Finding

CONTAINER_FILES = {Path("/.dockerenv"): "Docker", Path("/run/.containerenv"): "Podman"}
CONTAINER_VARIABLES = {
    "KUBERNETES_SERVICE_HOST": "Kubernetes",
    "APPTAINER_CONTAINER": "Apptainer",
    "SINGULARITY_CONTAINER": "Singularity",
    "container": "Linux",
}
SHARED_MEMORY = Path("/dev/shm")
# Eight queued batches of 256 images at 224 px take 1.2 GB.
ENOUGH_SHARED_BYTES = 2**30
SHARED_MEMORY_ERROR = re.compile(
    r"insufficient shared memory|out of shared memory|/dev/shm.*No space left"
    r"|unable to (allocate shared memory|write to file </torch_)|killed by signal: Bus error",
    re.IGNORECASE,
)
MORE_SHARED_MEMORY = (
    "Start the container with --shm-size=8g or --ipc=host (in Kubernetes, mount a Memory emptyDir at "
    "/dev/shm), or use fewer loader workers."
)


def container() -> str | None:
    """Names the kind of container that this process is in, if it shows signs of one."""
    kinds = [kind for name, kind in CONTAINER_VARIABLES.items() if os.environ.get(name)]
    kinds += [kind for path, kind in CONTAINER_FILES.items() if path.exists()]
    return kinds[0] if kinds else None


def host_findings() -> Iterator[Finding]:
    kind = container()
    yield Finding("container", "ok", f"This is a {kind} container." if kind else "No container was detected.")
    if SHARED_MEMORY.is_dir():
        free = shutil.disk_usage(SHARED_MEMORY).free
        room = f"{SHARED_MEMORY} has {free / 2**20:,.0f} MiB free"
        if free < ENOUGH_SHARED_BYTES:
            message = f"{room}. Data loaders pass batches through it, and die of a bus error when it fills."
            yield Finding("small-shared-memory", "warning", message, MORE_SHARED_MEMORY)
        else:
            yield Finding("shared-memory", "ok", f"{room}.")


def recognise(error: str) -> Finding | None:
    if SHARED_MEMORY_ERROR.search(error):
        message = f"The data loader ran out of shared memory in {SHARED_MEMORY}."
        return Finding("small-shared-memory", "error", message, MORE_SHARED_MEMORY)
    return None
