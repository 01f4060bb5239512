"""Which changes are worth trying for a cause, from what its account shows."""

from collections.abc import Iterator

from ampbench.analysis.causes.account import HEAVY, Account
from ampbench.analysis.causes.case import Case
from ampbench.analysis.option_use import is_on_images
from ampbench.analysis.result import Cause
from ampbench.messages.experiments import BATCHED_PRODUCTS, OPTIMIZER, Copied, ProfiledOperator
from ampbench.messages.faults import Change, Place
from ampbench.messages.scripts import OWN
from ampbench.protocols.recipe import WHOLE_MODEL

MOST_LINES = 8


def changes_for(cause: Cause, case: Case) -> list[Change]:
    """Gives the likeliest first."""
    is_autocast = case.result.cell.runs_as in ("fp16", "bf16", OWN)
    if not (cause.confirmed and is_autocast and case.contrast and case.own.account.has_lines):
        return []
    return list(dict.fromkeys(_changes(cause, case)))


def _changes(cause: Cause, case: Case) -> Iterator[Change]:
    facts, contrast = cause.facts, case.contrast
    assert contrast
    if (wide := facts.get("wide")) and not contrast.has_no_fast_path:
        yield from _at_lines("into-autocast", wide.where(lambda operator: operator.dtype == "float32"))
    for held in (
        [facts["held"]] if cause.id == "costly-cast" else [held for held, _ in facts.get("larger", ())]
    ):
        yield from _for_copies(held.copied, case)
        if "attention" in held.name:
            yield Change("fused-attention")
        elif held.copied and not (held.copied.name or held.copied.is_widened) and held.origin.file:
            yield Change("out-of-autocast", lines=(Place(file=held.origin.file, line=held.origin.line),))
    for pair in facts.get("slow", ()):
        copied = pair.own.copied
        yield from _for_copies(copied, case)
        if pair.own.largest.kind != "cast":
            yield from _for_kernels(pair.own, case)
        if not (copied and copied.name) and not contrast.has_no_fast_path:
            yield from _at_lines("out-of-autocast", pair.own)
    for account in [*(pair.own for pair in facts.get("lines", ())), *facts.get("others", {}).values()][:2]:
        yield from _for_kernels(account, case)


def _for_copies(copied: Copied | None, case: Case) -> Iterator[Change]:
    if copied and copied.is_expanded and (products := case.own.account.where(_copies_an_expanded_operand)):
        yield from _at_lines("broadcast", products)
    if not copied or not copied.name:
        return
    cell = case.result.cell
    if cell.mode != "train" or not copied.is_trained:
        yield Change("16-bit-weights")
    elif cell.runs_as == OWN and copied.times > 1:
        yield Change("cast-cache")


def _copies_an_expanded_operand(operator: ProfiledOperator) -> bool:
    return bool(operator.copied and operator.copied.is_expanded) and operator.part_of in BATCHED_PRODUCTS


def _for_kernels(account: Account, case: Case) -> Iterator[Change]:
    operator, options = account.largest, case.result.cell.options
    if operator.origin.phase == OPTIMIZER and operator.kind == "other" and "fused" not in operator.name:
        yield from [Change("fused-optimizer")] * ("fused_optimizer" not in options)
    elif "attention" in operator.part_of:
        yield from [Change("fused-attention")] * (
            "attention" not in operator.name or operator.kind not in HEAVY
        )
    elif is_on_images(operator):
        yield from [Change("channels-last")] * ("layout" not in options)
        yield from [Change("autotuning")] * (operator.kind == "convolution" and case.device.accelerator)


def _at_lines(kind: str, account: Account) -> Iterator[Change]:
    """A layer that no line of the user's calls can still be kept in fp32 by its name."""
    lines = account.by(lambda operator: Place(file=operator.origin.file, line=operator.origin.line))
    if chosen := [line for line, own in lines.items() if line.file and 20 * own.seconds >= account.seconds]:
        yield Change(kind, lines=tuple(chosen[:MOST_LINES]))
    elif kind == "out-of-autocast" and account.place.layer not in (None, WHOLE_MODEL):
        yield Change(kind, keep_fp32=(str(account.place.layer),))
