"""Parts of a step's account, and of its memory, in words."""

from ampbench.analysis.causes.account import HEAVY, Account, line_of
from ampbench.analysis.causes.lines import Pair, label
from ampbench.figures import duration, percent, size
from ampbench.messages.experiments import (
    BACKWARD,
    DATA,
    FORWARD,
    HOST,
    LOSS,
    OPTIMIZER,
    REST,
    Copied,
    Holding,
    Origin,
)
from ampbench.messages.faults import Place
from ampbench.protocols.recipe import WHOLE_MODEL
from ampbench.report.wording.places import line_words, starting
from ampbench.text import listed

PHASE_WORDS = {
    DATA: "data loading",
    FORWARD: "the forward pass",
    LOSS: "the loss",
    BACKWARD: "the backward pass",
    OPTIMIZER: "the optimizer",
    REST: "the rest of the loop",
}
OUTSIDE_OPERATORS = "Python"
MOST_NAMED, WORTH_NAMING = 3, 0.15  # of the whole that is described
LASTING = {
    "weights": "the weights",
    "optimiser state": "the optimizer's state",
    "other tensors": "older tensors",
}


def at(origin: Origin, with_code: bool = True) -> str:
    """Such as "line 29 of train.py (gc.collect())". Without a line, it names the layer or the phase."""
    if line := line_words(Place(file=origin.file, line=origin.line)):
        return f"{line} (`{origin.code}`)" if with_code and origin.code else line
    if origin.layer not in (None, WHOLE_MODEL):
        return f"the layer {origin.layer}"
    return PHASE_WORDS.get(origin.phase, "the step")


def what_runs(account: Account) -> str:
    """Names the operators that take most of it."""
    parts = account.by(lambda operator: OUTSIDE_OPERATORS if operator.kind == HOST else label(operator))
    named = [name for name, own in parts.items() if own.seconds >= WORTH_NAMING * account.seconds]
    return listed(named[:MOST_NAMED] or list(parts)[:MOST_NAMED])


def on_lines(account: Account) -> str:
    """Gives a sentence on the lines that take most of it, or nothing if none is known."""
    lines = [own for own in account.by(line_of).values() if own.seconds >= WORTH_NAMING * account.seconds]
    if not any(own.largest.origin.file for own in lines):
        return ""
    clauses = (
        f"{at(own.largest.origin)} takes {duration(own.seconds)}"
        if own.largest.origin.file or own.largest.origin.phase != REST
        else f"{duration(own.seconds)} could not be traced to a line"
        for own in lines[:MOST_NAMED]
    )
    return f" Of that, {listed(clauses)}."


def on_the_kernel(account: Account, before: Account) -> str:
    own = account.largest
    if not own.kernel or own.copied or own.kind == HOST:
        return ""
    usual = before.largest.kernel if before else None
    against = f", in place of {usual}" if usual and usual != own.kernel else ""
    return f" The kernel is {own.kernel}{against}." if against or own.kernel != own.name else ""


def tensor_words(copied: Copied) -> str:
    shape = "x".join(map(str, copied.shape))
    if copied.name:
        return f"the weight {copied.name} ({size(copied.source_bytes)})"
    tensor = f"{shape} tensor" if shape else "tensor"
    return f"an expanded view of {size(copied.source_bytes)}" if copied.is_expanded else f"one {tensor}"


def how_often(times: float) -> str:
    return {1: "once", 2: "twice"}.get(round(times), f"{times:,.0f} times")


def on_a_slow_operator(pair: Pair, name: str, baseline: str) -> str:
    usual = duration(pair.before.seconds) if pair.before.seconds else "no time"
    text = f"In {pair.name}, a step spends {duration(pair.own.seconds)} in {name} and {usual} in {baseline}"
    line = pair.own.heaviest_line
    operator = line.largest
    if operator.origin.phase:
        part = (
            ""
            if line.seconds > 0.95 * pair.own.seconds
            else f" {percent(line.seconds / pair.own.seconds)} of it"
        )
        text += f",{part} at {at(operator.origin)}"
    if copied := line.copied:
        copies = f"{'copies' if copied.times >= 1.5 else 'a copy'} of {size(copied.copy_bytes)}"
        verb = "cast" if operator.kind == "cast" else "copied"
        calls = f"That line makes {line.calls:,.0f} {pair.name} a step, and"
        start = calls if line.calls >= 1.5 else "There,"
        return f"{text}. {start} {tensor_words(copied)} is {verb} {how_often(copied.times)}, into {copies}."
    return f"{text}.{on_the_kernel(line, pair.before)}"


def on_an_unchanged_line(pair: Pair, name: str, baseline: str) -> str:
    own, origin = pair.own, pair.own.largest.origin
    text = (
        f"{at(origin)} takes {duration(own.seconds)} a step in {name} and {duration(pair.before.seconds)} in "
        f"{baseline}, in {what_runs(own)}.{on_the_kernel(own, pair.before)}"
    )
    if own.waits >= 1:
        text += f" It makes the host wait for the GPU {how_often(own.waits)} a step."
    return starting(text)


def on_wide_arithmetic(wide: Account) -> str:
    operator = wide.heaviest_line.largest
    kinds = listed(f"{kind}s" for kind in HEAVY if wide.of_kind(kind))
    phase = f", in {PHASE_WORDS[operator.origin.phase]}" if operator.origin.file else ""
    return (
        f"A step spends {duration(wide.seconds)} on {kinds} in {operator.dtype}, mostly at "
        f"{at(operator.origin)}{phase}.{on_the_kernel(wide, Account())}"
    )


def holder(held: Holding) -> str:
    """Names what holds some memory."""
    if not held.origin.phase and held.name in LASTING:
        return LASTING[held.name]
    if held.origin.phase == BACKWARD:
        return f"the backward pass's tensors for {at(held.origin)}" if held.origin.file else "the gradients"
    made = {"cast": "the casts", "copy": "the copies", "": "the tensors"}.get(held.name)
    return f"{made or f'the tensors of {held.name}'} at {at(held.origin)}"
