"""Which remedies to try on a fault, and whether they worked."""

import re
from collections.abc import Iterator

from ampbench.analysis.engagement import ENGAGED_SHARE, engagement
from ampbench.analysis.findings import Judgement, judge
from ampbench.analysis.findings.accuracy import OUTPUT
from ampbench.analysis.result import CellResult, Trial
from ampbench.messages.faults import BACKWARD, LOOP_FINDING_IDS, Change, Fault, Place, Watched
from ampbench.plan.cell import Cell, Plan
from ampbench.protocols.kept_lines import KeptLine, kept_line
from ampbench.protocols.precision import FORMATS, SCALED_FORMATS
from ampbench.protocols.recipe import PRECISIONS, SWITCHES, WHOLE_MODEL, Edits, Recipe
from ampbench.store.record_types import AuditRecord

OF_THE_WEIGHTS = {"no-master-weights": ("master-weights",), "optimizer-underflow": ("master-weights", "eps")}
BLOCK_NUMBER = re.compile(r"\.\d+(?:\.|$)")
Site = Place | str  # a line or a layer; or a buffer, by the last part of its name
# The likeliest to be a fault's cause come first.
KINDS = ("overflow", "cancellation", "saturation", "singular", "underflow", "lost-increment")
AT_THEIR_PLACE = ("overflow", "underflow", "backward-overflow", "raises-under-amp", "scale-collapsed")
OF_NO_ARITHMETIC = ("depends-on-loss-scale", "stale-weights", "scale-collapsed")
OF_STATE = ("frozen-state", "drifting-state")
EXPLAINED = (*AT_THEIR_PLACE, *OF_NO_ARITHMETIC, *OF_THE_WEIGHTS, *OF_STATE)


def is_worth_watching(audit: AuditRecord, judged: Judgement) -> bool:
    return judged.verdict.is_wrong or _is_excused(audit, judged)


def needed_an_excuse(audit: AuditRecord) -> bool:
    return bool(audit.held.flips or audit.held.layer_by_layer)


def needs_describing(judged: Judgement, mending: Change) -> bool:
    """Whether the operator at which a fault began is still unknown, or is not where the remedy acts."""
    fault = next(iter(judged.faults), None)
    is_a_guess = fault and fault.facts.get("is_hidden") and mending.kind == "search" and not fault.where.step
    return not fault or fault.id not in EXPLAINED or bool(is_a_guess)


def worth_trying(audit: AuditRecord, judged: Judgement, format_name: str) -> Iterator[Change]:
    """What the fault itself points to, the narrowest first. A search follows if none of them works."""
    fault = next(iter(judged.faults), None)
    if not _may_be_mended(judged):
        return
    symptom = fault.facts.get("symptom", fault) if fault else judged.verdict.reasons[0]
    is_of_gradients = symptom.facts.get("what") == "gradient" or symptom.id in (
        "lost-gradients",
        "updates-differ",
    )
    if symptom.id in ("stale-weights", "lost-gradients", "updates-differ") and audit.own_loop:
        yield Change("fresh-casts")
    if is_of_gradients and audit.real_steps.loss_scales:
        yield Change("no-scaling")
    if fault and fault.id in OF_THE_WEIGHTS:
        yield from map(Change, OF_THE_WEIGHTS[fault.id])
        return
    place = fault.where if fault and fault.id in AT_THEIR_PLACE else Place()
    if place.file and not (audit.raised and audit.raised.phase == BACKWARD):
        yield Change("line", place)
    if place.layer and place.layer != WHOLE_MODEL:
        yield Change("layer", Place(place.layer))
    if audit.own_loop:  # which chooses its format itself
        return
    # bf16 has the wider range, and fp16 the finer steps.
    is_too_coarse = fault and fault.id == "predictions-change"
    if format_name in SCALED_FORMATS or (format_name == "fp16" and not is_too_coarse):
        yield Change("format", format="bf16")
    elif format_name == "bf16" and (is_too_coarse or not fault):
        yield Change("format", format="fp16")


def sites(audit: AuditRecord, baseline: AuditRecord, judged: Judgement, bits: int) -> list[list[Site]]:
    """Gives the buffers and lines that a search may move to fp32, and then the layers. Likelier ones lead."""
    watched, fault = audit.operators_watched, next(iter(judged.faults), None)
    if fault and fault.kind == "predictions-change/scaled":  # to which every converted layer adds a little
        return []
    suspects, costs = suspect_lines(watched, bits)
    if _is_excused(audit, judged):
        return [list(dict.fromkeys(line for line in suspects if costs.get(line, 0) < ENGAGED_SHARE))]
    if not _may_be_mended(judged) or (fault and fault.id in OF_NO_ARITHMETIC) or not watched.watched:
        return []
    lines = sorted([*suspects, *costs], key=lambda line: costs.get(line, 0))  # the cheapest in fp32 first
    casts, products = baseline.arithmetic.cast_lines, audit.arithmetic.operators
    first = casts if fault and fault.id in (*OF_STATE, *OF_THE_WEIGHTS) else []
    buffers: list[Site] = [*audit.arithmetic.narrow_buffers]
    layers = [
        judged.verdict.first_bad_layer,
        *(product.layer for product in products if not product.backward),
    ]
    return [
        list(dict.fromkeys([*first, *buffers, *lines, *casts])),
        [Place(name) for name in dict.fromkeys(layers) if name and not name.startswith("(")],
    ]


def suspect_lines(watched: Watched, bits: int) -> tuple[list[Place], dict[Place, float]]:
    """Gives the likeliest first, and every line that has 16-bit values with its share of the products."""
    suspects = [Place(file=one.place.file, line=one.place.line) for one in _ranked(watched) if one.place.file]
    coarse = (one.place for one in watched.narrow_lines if (one.value or 0) > 2**bits)  # for whole numbers
    suspects += [Place(file=place.file, line=place.line) for place in coarse]
    costs = {Place(file=one.place.file, line=one.place.line): one.share or 0 for one in watched.narrow_lines}
    return suspects, costs


def change_of(chosen: list[Site]) -> Change:
    places = [site for site in chosen if isinstance(site, Place)]
    return Change(
        "search",
        keep_fp32=tuple(sorted(place.layer for place in places if place.layer)),
        lines=tuple(
            sorted((place for place in places if place.file), key=lambda place: (place.file, place.line))
        ),
        buffers=tuple(sorted(site for site in chosen if isinstance(site, str))),
    )


def what_went_away(before: Watched, after: Watched, change: Change) -> Fault | None:
    """Gives the likeliest hazard that the change removed, or else the largest value that it widened."""
    left = {(fault.kind, fault.place) for fault in _ranked(after)}
    lines = {(place.file, place.line) for place in (change.place, *change.lines)}

    def was_changed(fault: Fault) -> bool:
        in_a_layer = any(f"{fault.place.layer}.".startswith(f"{name}.") for name in change.layers)
        return in_a_layer or (fault.place.file, fault.place.line) in lines

    gone = [fault for fault in _ranked(before) if (fault.kind, fault.place) not in left]
    # Sums lose small terms and tails underflow all over a healthy model, so those count only at the change.
    telling = (fault for fault in gone if fault.kind in KINDS[:3] or was_changed(fault))
    rounded = filter(was_changed, before.narrow_lines)
    return next(telling, None) or max(rounded, key=lambda fault: fault.value or 0, default=None)


def _ranked(watched: Watched) -> list[Fault]:
    faults = [fault for fault in (*watched.silent_faults, *watched.hazards) if fault.phase != BACKWARD]
    return sorted(faults, key=lambda fault: KINDS.index(fault.kind))


def _is_excused(audit: AuditRecord, judged: Judgement) -> bool:
    """Its error is large, and is put down to rounding in general. One line may still be to blame."""
    if judged.verdict.is_wrong:
        return False
    is_sensitive = judged.verdict.reasons[0].kind in ("inaccurate/sensitive-model", "predictions-differ")
    # An error that needed the layers held grows a little in each, and so has no one place.
    is_of_choices = bool(audit.held.flips) and not audit.held.layer_by_layer
    return is_sensitive or (is_of_choices and (audit.errors.output_error or 0) > OUTPUT.large)


def _may_be_mended(judged: Judgement) -> bool:
    """No change of precision mends a script's misuse of its scaler."""
    if fault := next(iter(judged.faults), None):
        return fault.id not in (*LOOP_FINDING_IDS, "shrinking-headroom") or fault.id == "updates-differ"
    return judged.verdict.is_wrong


def trial_of(
    remedy: Change, audit: AuditRecord, baseline: AuditRecord | None, cell: Cell, plan: Plan
) -> Trial:
    """If a compiler widened the arithmetic, its share in 16 bits says nothing of the remedy."""
    number_format = FORMATS[remedy.format] if remedy.format else plan.format_of(cell)
    found = engagement(audit.arithmetic, cell, number_format)
    share = None if found.upcast_share else found.low_precision_share
    verdict = judge(audit, baseline, number_format).verdict
    # Weights that stand still in fp32 too say nothing against a remedy.
    is_as_still = baseline and baseline.real_steps.weights_moved is False
    is_sound = verdict.numerics == "ok" or (is_as_still and verdict.reasons[0].id == "no-weight-moved")
    return Trial(remedy, bool(is_sound), share)


def lines_to_keep(change: Change) -> list[KeptLine]:
    """Reads the user's files, so it is called when the change is tried."""
    places = [change.place] if change.kind == "line" else change.lines
    return [kept_line(place.file, place.line or 0) for place in places if place.file]


def recipe_of(cell: Cell, *trials: Trial) -> Recipe:
    """It has what the cell itself kept in fp32, too."""
    layers, edits = list(cell.keep_fp32 or ()), cell.edits
    for trial in trials:
        change = trial.remedy
        layers += change.layers
        edits += Edits(trial.lines, change.buffers, (change.kind,) if change.kind in SWITCHES else ())
    return Recipe(cell.format, layers, edits)


def recipe_for(result: CellResult) -> Recipe | None:
    """Holds a remedy that worked. Layers are preferred, since they cost no time and survive edits."""
    held = [trial for trial in result.trials if trial.worked and _fits_a_recipe(trial)]
    if not held or result.cell.framework != "torch" or result.cell.format not in PRECISIONS:
        return None
    return recipe_of(result.cell, min(held, key=lambda trial: bool(trial.lines)))


def _fits_a_recipe(trial: Trial) -> bool:
    change = trial.remedy
    if change.kind not in ("line", "layer", "search"):
        return change.kind in SWITCHES
    has_its_lines = all(line.digest for line in trial.lines) and bool(trial.lines) == bool(
        change.lines or change.kind == "line"
    )
    return has_its_lines and WHOLE_MODEL not in change.layers


def is_in_a_library(change: Change) -> bool:
    """Whether it needs an edit to an installed package, which a user cannot be asked to make."""
    return any("-packages/" in (place.file or "") for place in (change.place, *change.lines))


def in_every_block(layer: str, audit: AuditRecord) -> Change:
    """Keeps that layer in fp32, and its like in the other blocks, which other inputs may push as far."""
    names = [one.layer for one in audit.arithmetic.operators] + [one.name for one in audit.errors.layers]

    def role(name: str) -> str:
        return BLOCK_NUMBER.split(name)[-1] or BLOCK_NUMBER.sub(".", name)

    alike = (name for name in names if role(name) == role(layer) and BLOCK_NUMBER.search(name))
    return Change("search", keep_fp32=tuple(dict.fromkeys([layer, *alike])))
