"""`--tuned` ResNet-50 against a plain eager PyTorch loop with default settings, in fp32 at one batch size.

Usage: python benchmarks/tuned_gain.py [train|infer ...]     on an otherwise idle machine
"""

import sys
import tempfile

from against_bare import against_bare
from own_plans import RUN

import ampbench
from ampbench.report.summary import rows

TARGETS = {"train": 1.15, "infer": 1.3}
ROUNDS = 4

for mode in sys.argv[1:] or TARGETS:
    flags = {"precision": "fp32", "mode": mode, "batch_size": 2, "device": "cpu"}
    with tempfile.TemporaryDirectory() as out:
        run = ampbench.run("resnet50", tuned=True, rounds=1, no_audit=True, out=out, quiet=True, **flags)
        (options,) = (row["options"] for row in rows(run.summary) if row["stage"] == "tuned")
    outcome = against_bare(RUN.request(["resnet50"], **flags, **options, seconds=3), ROUNDS)
    print(f"{mode}: keeps {options}; speed over a plain loop's {outcome} (target: {TARGETS[mode]})")
