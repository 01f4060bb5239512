import subprocess
import sys
from contextlib import closing

from ampbench.collectors.sampler import Sampler
from ampbench.devices.selection import select_device

CHILD = """
import time
held = b"x" * 200_000_000
while time.process_time() < 0.5:
    pass
print(flush=True)
input()
"""
PARENT = (
    f"import subprocess, sys; input(); subprocess.run([sys.executable, '-c', {CHILD!r}]); print(); input()"
)


def test_a_workers_children_count_while_they_live_and_their_cpu_time_after():
    samples = []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-u", "-c", PARENT], **pipes) as parent:
        sampler = Sampler(parent.pid, select_device("cpu")[0], lambda _, fields: samples.append(fields))
        with closing(sampler):
            for _ in range(2):
                with sampler.window():
                    parent.stdin.write(b"\n")
                    parent.stdout.readline()
        parent.stdin.write(b"\n")
    before, with_child, _, after = samples
    assert with_child["rss_bytes"] > 200e6 > 4 * after["rss_bytes"]
    assert after["cpu_seconds"] >= with_child["cpu_seconds"] > before["cpu_seconds"] + 0.45
