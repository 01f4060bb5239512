"""A script under ampbench against the same script alone, and its speed-up against the same model's as a Task.

Usage: python benchmarks/script_overhead.py     on an otherwise idle machine
"""

import tempfile
from pathlib import Path

from against_bare import against_bare
from own_plans import RUN

import ampbench

SCRIPT = str(Path(__file__).with_name("cnn_script.py"))

request = RUN.request([SCRIPT], precision="fp32", device="cpu", seconds=1.5)
print(f"Speed over the script's alone: {against_bare(request, 20)} (target: within 2%)")
with tempfile.TemporaryDirectory() as folder:
    options = {"precision": "bf16", "device": "cpu", "rounds": 10, "seconds": 1}
    summary = ampbench.run(SCRIPT, "cnn", **options, no_audit=True, quiet=True, out=f"{folder}/run").summary
print(summary.query("precision == 'bf16'")[["workload", "speedup", "speedup_low", "speedup_high"]])
print("Target: the two intervals overlap.")
