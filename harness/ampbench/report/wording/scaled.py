"""What fp8, mxfp8 and nvfp4 reached in a model, and what their emulation leaves out."""

import re
from collections import Counter

from ampbench.analysis.result import CellResult, Engagement
from ampbench.figures import percent
from ampbench.plan.cell import Plan
from ampbench.protocols.precision import FORMATS, SCALED_FORMATS, SCALED_MULTIPLE
from ampbench.text import counted, listed

MOST_NAMED, WORTH_NAMING = 8, 0.01
DTYPES = {FORMATS[name].dtype for name in SCALED_FORMATS}
ONLY_LINEAR = (
    f"Only linear layers whose sizes are multiples of {SCALED_MULTIPLE} can take it, so pad their sizes, or "
    "use bf16."
)


def layers(found: Engagement) -> str | None:
    """A number in a layer's name, which is usually its block's, is shown as a star."""
    operators = found.arithmetic.operators
    if not (converted := list(dict.fromkeys(work.layer for work in operators if work.dtype in DTYPES))):
        return None
    left: Counter[str] = Counter()
    for work in operators:
        left[_starred(work.layer)] += 0 if work.dtype in DTYPES else work.macs
    total, names = sum(work.macs for work in operators), list(dict.fromkeys(map(_starred, converted)))
    names = converted if len(converted) <= MOST_NAMED / 2 else names
    if len(names) > MOST_NAMED:
        names[MOST_NAMED - 1 :] = ["others"]
    heavy = [(name, macs / total) for name, macs in left.most_common(3) if macs >= WORTH_NAMING * total]
    rest = [f"{name} ({percent(share)})" for name, share in heavy]
    text = f"Converted {counted(len(converted), 'linear layer')}: {listed(names)}."
    return f"{text} Not converted, with their shares of the arithmetic: {listed(rest)}." if rest else text


def notices(results: list[CellResult], plan: Plan) -> list[str]:
    emulated = (result.cell.format for result in results if result.ran and plan.emulates(result.cell))
    if not (names := list(dict.fromkeys(emulated))):
        return []
    return [
        f"This device lacks {listed(names)}, so linear layers' operands were rounded to the format "
        "and multiplied in fp32. That emulation leaves out the speed, the memory, and the shorter sums of a "
        "GPU's tensor cores."
    ]


def _starred(name: str) -> str:
    return re.sub(r"(?<=\.)\d+(?=\.)", "*", name)
