"""Runs `check` in fp16 and bf16 on healthy public architectures, and counts the verdicts.

Usage: python benchmarks/false_alarms.py [FAMILY or NAME...] [--as-cuda]
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from public_models import FAMILIES

import ampbench

TARGET = f"{Path(__file__).with_name('public_models.py')}:build"
SEVERITY = ("failed", "broken", "drift", "inconclusive", "ok")
wanted = {word for word in sys.argv[1:] if not word.startswith("--")}
rules = "cuda" if "--as-cuda" in sys.argv else None
worst: Counter[str] = Counter()
for family, name in ((family, name) for family, names in FAMILIES.items() for name in names):
    if wanted and not wanted & {family, name}:
        continue
    with tempfile.TemporaryDirectory() as folder:
        options = {"precision": "fp16,bf16", "batch_size": 4, "as_": rules, "out": folder, "quiet": True}
        rows = ampbench.check(TARGET, shape={"family": family, "name": name}, **options).answers[0].rows[1:]
    verdicts = [row["numerics"] or "failed" for row in rows]
    worst[min(verdicts, key=SEVERITY.index)] += 1
    print(f"{family} {name}: {', '.join(verdicts)}", flush=True)
    for row in (row for row in rows if row["numerics"] != "ok"):
        print(f"    {row['precision']}: {row['numerics_reason'] or row['reason']}", flush=True)
print(f"{worst.total()} architectures, each by its worse format: {dict(worst)}")
print("Target: none broken without a confirmed fault, and at most 5 inconclusive.")
