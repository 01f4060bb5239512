"""`tune` on flan-t5-small, which gives NaN in plain fp16; and `lu-solve` in fp32 against float64.

Usage: python benchmarks/mending.py [t5|lu ...]     on an otherwise idle machine. The runs go under results/.
"""

import sys
import time

import ampbench
from ampbench.analysis.estimate import Estimate
from ampbench.figures import ratio_with_interval
from ampbench.report.summary import rows


def t5() -> None:
    started = time.perf_counter()
    found = ampbench.tune("hf:google/flan-t5-small", mode="infer", objective="coverage", device="cpu").tuning
    print(found["verdict"])
    print(
        f"Unseen error {found['validation_error']:.2g} (target: 0.01), with "
        f"{len(found['kept_fp32'])} layers (8)"
    )
    print(f"{found['low_precision_share']:.1%} in fp16 (90%), after {found['evaluations']} evaluations (40)")
    print(f"{time.perf_counter() - started:.0f} s (180); headroom {found['headroom']:.2g}x")


def lu() -> None:
    direct, refined = rows(
        ampbench.run("lu-solve", precision="fp32", shape="size=8192", rounds=3, device="cpu").summary
    )
    speedup = ratio_with_interval(
        Estimate(refined["speedup"], refined["speedup_low"], refined["speedup_high"])
    )
    print(f"fp32 over float64 at n = 8,192: {speedup} (target: 1.3)")
    for row in (direct, refined):
        print(f"  {row['precision']}: {row['step_seconds']:.2f} s, {row['measures']}")


for name in sys.argv[1:] or ("t5", "lu"):
    {"t5": t5, "lu": lu}[name]()
