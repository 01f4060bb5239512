"""Causes in which precision really ran: in the cell, and in what people take for its baseline."""

import math

from ampbench.analysis.causes import remedies
from ampbench.analysis.causes.case import Case
from ampbench.analysis.engagement import engagement_problem
from ampbench.analysis.result import Cause
from ampbench.figures import times

TF32_GAIN = 1.2


def not_engaged(case: Case) -> Cause | None:
    if not (evidence := engagement_problem(case.result, case.names[0])):
        return None
    remedy = remedies.ENGAGE.get(case.framework, "Let those layers run in the format.")
    if case.names[0] == "fp16-graph":
        remedy = "The rewrite needs a GPU from Volta on, and no XLA. Use the Keras policy instead: -p fp16."
    return Cause("not-engaged", True, evidence, remedy)


def tf32_baseline(case: Case) -> Cause | None:
    """TF32 alone gives at least half of the gain, on a logarithmic scale."""
    over_tf32 = case.result.timing.reference_speedup.value
    if not (case.speedup / over_tf32 >= TF32_GAIN and over_tf32 <= math.sqrt(case.speedup)):
        return None
    name, baseline = case.names
    evidence = (
        f"{name} runs at {times(case.speedup)} the speed of true {baseline}, but {times(over_tf32)} "
        f"that of TF32, which alone gives {times(case.speedup / over_tf32)}."
    )
    expectation = f"{times(over_tf32)} from switching AMP on in code that has TF32 on."
    return Cause("tf32-baseline", True, evidence, remedies.TRUE_BASELINE, None, expectation, None, over_tf32)
