"""What a default run costs: its time, the audits' share of it, the harness's memory, and start-up.

Usage: python benchmarks/default_run.py [arguments of ampbench run]
Run it once the framework's environment exists, on an otherwise idle machine.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from ampbench.store.records import AUDIT, finished_records

COMMAND = [sys.executable, "-m", "ampbench"]


def median_seconds(*arguments: str) -> float:
    def once() -> float:
        started = time.perf_counter()
        subprocess.run([*COMMAND, *arguments], capture_output=True)
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(9))


def whole_run(arguments: list[str]) -> tuple[float, int]:
    """Its seconds, and the most memory that the harness's own process held."""
    started, peak = time.perf_counter(), 0
    harness = psutil.Popen([*COMMAND, "run", *arguments])
    while harness.poll() is None:
        peak = max(peak, harness.memory_info().rss)
        time.sleep(0.1)
    if harness.returncode:
        sys.exit(harness.returncode)
    return time.perf_counter() - started, peak


def main() -> None:
    arguments = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        arguments += [] if "--out" in arguments else ["--out", scratch]
        seconds, peak = whole_run(arguments)
        records = finished_records(Path(arguments[arguments.index("--out") + 1]))
        audits = sum(
            each["seconds"] for each in records if each["kind"] == "round" and each["round"] == AUDIT
        )
    print(f"\nWhole run: {seconds:.0f} s (target: 120 on 2 cores)")
    print(f"Audits over the rest of the run: {audits / (seconds - audits):.2f} (target: 0.5)")
    print(f"Harness's peak memory: {peak / 1e6:.0f} MB (target: 400)")
    print(f"--help: {median_seconds('--help'):.2f} s (target: 0.5)")
    print(f"Refusing --device cuda:99: {median_seconds('run', '--device', 'cuda:99'):.2f} s (target: 2)")


if __name__ == "__main__":
    main()
