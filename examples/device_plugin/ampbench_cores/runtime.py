"""Imported in each worker, as torch_mlu would be. It holds the worker to its core."""

import os
from contextlib import suppress
from pathlib import Path

visible = os.environ["CORE_VISIBLE_DEVICES"].split(",")
core = int(visible[int(os.environ.get("LOCAL_RANK", 0))])
for thread in Path("/proc/self/task").iterdir():
    with suppress(ProcessLookupError):
        os.sched_setaffinity(int(thread.name), {core})
