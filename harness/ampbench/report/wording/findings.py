"""The sentences for each kind of finding about a model, as Jinja templates of its facts.

A message starts in lower case, since it may follow a colon. Templates also get `where`, the finding's place,
and `format`, the name of the cell's number format. Remedies get `bf16`, which says whether that may be
offered.
"""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import jinja2

from ampbench.analysis.findings.finding import ModelFinding
from ampbench.analysis.remedies import is_in_a_library, recipe_for
from ampbench.analysis.result import CellResult, Trial
from ampbench.figures import percent
from ampbench.messages.faults import Change
from ampbench.protocols.precision import SCALED_FORMATS
from ampbench.report.wording.places import described, layer_words, line_words, starting
from ampbench.text import counted, listed

QUOTED_LENGTH = 160


class Words(NamedTuple):
    message: str
    remedy: str = ""


AT = "{% if where.file %} ({{ where|line }}){% endif %}"
WHEN = "{% if fault.step %} in training step {{ fault.step }}{% endif %}"
OVERFLOWS = (
    "overflows{% if (fault.value or 0) > limit %}, reaching {{ fault.value|number }}, past{% endif %} "
    "{{ format }}'s limit of {{ limit|number }}"
)
OFF_BY = "the {{ what }} is off by {{ error|percent }}"
STARTS_AT = "{% if where.layer %}; the error starts at the layer {{ where.layer }}{% endif %}"
GRADIENTS_ARE = (
    "are {% if ratio is none %}NaN or infinite{% else %}{{ '%.3g' % ratio }} times the size of "
    "fp32's{% endif %}"
)
PREDICTIONS = (
    "{% if judged.task_metric is not none %}the metric falls from "
    "{{ '%.4g' % judged.baseline_task_metric }} to "
    "{{ '%.4g' % judged.task_metric }}.{% endif %}"
    "{% if judged.agreement is not none %}{{ 'of' if judged.task_metric is none else ' Of' }} "
    "{{ judged.predictions|number }} predictions{% if judged.rests_on %} on "
    "{{ judged.rests_on.count|counted('distinct ' ~ judged.rests_on.kind) }}{% endif %}, "
    "{{ (1 - judged.agreement)|percent }} change"
    "{% if judged.costly_flips is not none %} ({{ judged.costly_flips|percent }} without the "
    "near-ties){% endif %}."
    "{% endif %}"
)
ORDER = (
    "scaler.scale(loss).backward(), then scaler.step(optimizer), then scaler.update(), with one scaler "
    "throughout"
)
KEEP_MASTER_WEIGHTS = "Keep the trainable weights in fp32, and leave the casts to autocast."
WIDEN = "Call .float() on its inputs, inside torch.autocast(..., enabled=False)."
FINE_TUNE = "Fine-tune the model with the pruned weights held at 0. Pruning alone seldom keeps its accuracy."
LEAVE_INT8 = (
    "This model loses too much in int8. Use 16 bits or, in an engine, calibration data that is more like the "
    "real inputs."
)


SO = " As a result, {{ symptom|told }}"
APART = (
    "about {{ '%.3g' % own }} near step {{ where.step }}, where fp32's is {{ '%.3g' % usual }}. Neither the "
    "batches nor a nudge to fp32's weights moves it that far."
)
FRESH_CASTS = "Open autocast anew for each forward pass, or pass cache_enabled=False."
# No change that ampbench can make is the remedy for these, so a failed trial says nothing against it.
OF_THE_USERS_LOGIC = ("depends-on-loss-scale", "scale-collapsed", "raises-under-amp", "updates-differ")
MOST_LAYERS_NAMED = 4  # a search gives no more, so a longer list is of one layer in every block
NOTHING_HELPED = "Nothing that ampbench tried helped."


def _shown(message: str) -> Words:
    """For a cause that an intervention showed."""
    return Words(message + SO, "Compute it in fp32.")


def _raises(because: str, remedy: str) -> Words:
    when = "{% if raised.phase == 'backward' %} in the backward pass{% endif %}"
    return Words("{{ where|place }} raises" + f"{when}, because {because} " + "({{ error|quoted }}).", remedy)


def _misused(what: str, remedy: str = f"Call {ORDER}.") -> Words:
    return Words(f"{what}{AT}.", remedy)


def _updates_differ(how: str) -> Words:
    return Words(
        f"the script moves its weights differently from fp32{AT}: {how}.",
        "Look at what is done to the loss or the gradients only under AMP, such as scaling or clipping by "
        "hand.",
    )


# What the measurements show.
SYMPTOMS = {
    "no-problem": "no problem in {{ steps|counted('step') }}.",
    "passed-own-check": "it passed the workload's own check.",
    "sound-layer-by-layer": "the model amplifies any rounding, as untrained ones do, so each layer was given "
    "fp32's input, and none is off by more than {{ error|percent }}.",
    "usual-flips": PREDICTIONS + " That is usual in this format. To judge its cost, give Task(metric=...).",
    "untrained": "no training step fitted in memory, so branches that start at zero carried no signal.",
    "failed": "{{ reason }}",
    "not-engaged": "AMP does not engage.",
    "not-checked": "the numbers could not be checked. {{ reason }}",
    "not-compared/no-baseline": "it stayed finite for {{ steps|counted('step') }}, but the baseline gave "
    "nothing to compare with.",
    "not-compared/other-batches": "it stayed finite for {{ steps|counted('step') }}, but the script gave its "
    "model other batches than in fp32, so there is nothing to compare with. Draw them in one process.",
    "not-compared/other-sizes": "its outputs differ in size from the baseline's, so they cannot be compared.",
    "not-compared/no-output": "the model gives no floating-point output, or only zeros, to compare.",
    "baseline-not-finite": "the baseline itself gives NaN or infinity, so 16 bits are not the cause. Look at "
    "the data, the learning rate, and any loss scaling that is done by hand.",
    "baseline-in-low-precision": "the baseline ran in low precision too, so agreeing with it shows nothing.",
    "judged-on-calibration": "the data has only one batch, so it was judged on what it was calibrated on.",
    "no-weight-moved": "no weight moved in {{ steps|counted('step') }}, so they show nothing of training. "
    "Check that the optimizer holds the model's parameters and has a learning rate above 0.",
    "not-finite/output": "the output or the loss is NaN or infinite, although every layer's output is "
    "finite.",
    "not-finite/layer": "the first layer to give NaN or infinity is {{ where.layer }}.",
    "not-finite/gradient": "the gradient of {{ name }} is NaN or "
    "infinite{{ ' at every loss scale' if is_scaled }}.",
    "not-finite/step": "the result became NaN or infinite at step {{ step }}.",
    "spike": "the loss jumped in step {{ step }}.",
    "not-finite/timed": "the result became NaN or infinite while it was timed.",
    "not-finite/read-out": "the number that is read out at {{ where|line }} is NaN or infinite in step "
    "{{ where.step }}.",
    "outputs-tie": "{{ share|percent }} of the outputs tie with others, although they differ in fp32.",
    "predictions-differ": "only {{ judged.agreement|percent }} of the predictions are fp32's. The scores are "
    "so close that any rounding reorders them, as in an untrained model.",
    "scale-unsettled": "the loss scaler skipped {{ skipped }} of {{ steps }} steps.",
    "lost-gradients": "{{ parameters|length|counted('parameter') }} lost all gradient, such as "
    "{{ parameters[0] }}.",
    "inaccurate": OFF_BY
    + ", where rounding the weights and inputs explains {{ sensitivity|percent }}"
    + f"{STARTS_AT}.",
    "inaccurate/fragile-layer": f"{OFF_BY}{STARTS_AT}, which cannot bear rounding.",
    "inaccurate/sensitive-model": OFF_BY + ", but merely rounding fp32's weights and inputs moves it by "
    "{{ 'an unmeasurable amount' if sensitivity is none else sensitivity|percent }}. The model is too "
    "sensitive "
    "for a few steps to tell; compare whole trainings.",
    "inaccurate/lossy": "the output is off by {{ error|percent }}.",
    "exchange/overflow": "the gradients, once averaged in {{ sent_in }}, overflow.",
    "exchange/error": "the gradients, once averaged in {{ sent_in }}, are {{ error|percent }} off the "
    "ranks' exact mean.",
    "exchange/not-checked": "the ranks' gradients could not be checked. "
    "{{ reason or 'No step gave finite gradients other than zero.' }}",
}
# What lies behind them. These are the summary's `findings`.
CAUSES = {
    "overflow": Words(
        "{{ where|place }} "
        + OVERFLOWS
        + WHEN
        + ".{{ ' The output stays finite, and is wrong.' if is_hidden }}",
        "Compute it in fp32, or scale its inputs down first.",
    ),
    "overflow/layer": Words(
        "the layer {{ where.layer }} overflows, reaching {{ peak|number }} in fp32, past the limit of "
        "{{ limit|number }}.",
        "Compute it in fp32.",
    ),
    "underflow": Words(
        "{{ 'the backward pass of ' if fault.phase == 'backward' }}{{ where|place }} underflows" + WHEN + ": "
        "{{ (fault.share or 0)|percent }} of its values become 0 in {{ format }}."
        "{% if fault.consumer %} The {{ fault.consumer }} operator then makes NaN or infinity of "
        "them.{% endif %}",
        "Compute it in fp32, or make its constants larger.",
    ),
    "underflow/singular": Words(
        "{{ where|place }} gives NaN or infinity"
        + WHEN
        + ", because {{ format }} rounds its input to 0 or below.",
        "Compute it in fp32, with the values that lead to it.",
    ),
    "backward-overflow": Words(
        "the backward pass of {{ where|place }} {% if fault.kind == 'overflow' %}" + OVERFLOWS + "{% else %}"
        "divides by a value that is 0 in {{ format }}{% endif %}" + WHEN + ", "
        "{{ 'even with no loss scaling' if scale_settled else 'whatever the loss scale' }}.",
        "Compute it in fp32{{ ', or use bf16' if bf16 }}.",
    ),
    "optimizer-underflow": Words(
        "the optimizer's update is NaN or infinite"
        + WHEN
        + ", because the weights and its state are held in "
        "{{ format }}, where its eps and small squared gradients are 0.",
        "Keep the weights in fp32 and leave the casts to autocast, or raise the optimizer's eps to 1e-4.",
    ),
    "scale-collapsed": Words(
        "the loss scaler skipped {{ skipped }} of {{ steps }} steps, and its scale fell to "
        "2^{{ '%.0f' % exponent }}, because the gradients overflow even unscaled.",
        "Normalize the targets and average the loss, so that the gradients are smaller"
        "{{ '; or use bf16' if bf16 }}.",
    ),
    "no-master-weights": Words(
        "the trainable weights are held in {{ format }}, where the updates round away: {{ share|percent }} "
        "of "
        f"the weights that move in fp32 never move{AT}.",
        KEEP_MASTER_WEIGHTS,
    ),
    "no-master-weights/refused": Words(
        f"the trainable weights are held in fp16, which the scaler refuses{AT}.", KEEP_MASTER_WEIGHTS
    ),
    "fp16-under-bf16": Words(
        "under bf16, {{ where.layer|layer }} runs in fp16, as cuDNN's recurrent layers do. It can overflow "
        "at "
        "65,504{{ ', and with no loss scaling its small gradients become 0' if is_unscaled }}.",
        "Call that layer on fp32 inputs with autocast "
        "off{{ ', or use fp16 with loss scaling' if is_unscaled }}.",
    ),
    "predictions-change": Words(
        PREDICTIONS + "{% if spacing >= 0.1 %} The layer {{ last }} gives values up to {{ '%.0f' % peak }}, "
        "which {{ format }} rounds to steps of {{ '%g' % spacing }}.{% endif %}",
        "Compute the last layer in fp32.",
    ),
    "predictions-change/pruned": Words(PREDICTIONS, FINE_TUNE),
    "predictions-change/int8": Words(PREDICTIONS, LEAVE_INT8),
    "predictions-change/scaled": Words(
        PREDICTIONS, "This model loses too much in the format. Use a wider one."
    ),
    "discrete-choice": Words(
        "rounding changes {{ share|percent }} of the choices of {{ where|place }}. That is no fault in "
        "itself, "
        "so the rest was judged with fp32's choices held.",
        "Nothing to do. If the choices must match fp32's, compute their scores in fp32.",
    ),
    "cancellation": _shown(
        "{{ where|place }} cancels: in {{ fault.share|percent }} of its values, the rounding of its inputs "
        "to {{ format }} is over a tenth of the result."
    ),
    "saturation": _shown(
        "{{ where|place }} saturates: {{ format }} rounds {{ fault.share|percent }} of its values to the "
        "same {{ '%.4g' % fault.value }}, although they differ in fp32."
    ),
    "lost-increment": _shown(
        "{{ where|place }} loses what it adds: {{ format }} is too coarse for that in "
        "{{ fault.share|percent }} of its values."
    ),
    "rounding": _shown(
        "{{ where|place }} needs more digits than {{ format }} has."
        "{% if spacing >= 0.1 %} It gives values up to {{ fault.value|number }}, which {{ format }} rounds "
        "to steps of {{ '%g' % spacing }}.{% endif %}"
    ),
    "rounding/unplaced": _shown("{{ where|place }} needs more digits than {{ format }} has."),
    "rounded-table": Words(
        "the {{ 'buffer' if names|length == 1 else 'buffers' }} {{ names|listed }} cannot bear being rounded "
        "to {{ format }}" + f"{AT}.{SO}",
        "Keep such a buffer in fp32 when you cast the model, or compute it in the forward pass.",
    ),
    "depends-on-loss-scale": Words(
        f"the unscaled gradients depend on the loss scale{AT}.{SO}",
        "Unscale any gradient before you compute with it, and scale any term that you add to one.",
    ),
    "depends-on-loss-scale/function": Words(
        "the backward function or hook at {{ where|line }} gives a gradient that is not in proportion to the "
        f"one that it gets, so loss scaling cannot be undone.{SO}",
        "Multiply its result by the incoming gradient, and clip or add to gradients only once they are "
        "unscaled.",
    ),
    "stale-weights": Words(
        "in step {{ where.step }}, the forward pass still uses a cast of weights that have changed since. "
        f"Autocast keeps its casts until its outermost block ends{AT}.",
        FRESH_CASTS,
    ),
    "stale-weights/no-gradient": Words(
        f"autocast keeps a cast of the weights that was made without gradients, and trains with it{AT}.{SO}",
        FRESH_CASTS,
    ),
    "frozen-state": Words(
        "{{ where|place }} does not change {{ state or 'the state that it updates' }}: in step "
        "{{ where.step }}, {{ format }} rounds {{ share|percent }} of its increments away.",
        "Hold that state in fp32.",
    ),
    "frozen-state/unplaced": Words(
        "{{ share|percent }} of the values that move in fp32 never move in {{ state }}, which {{ format }} "
        "is too coarse for.",
        "Hold that state in fp32.",
    ),
    "drifting-state": Words(
        "by step {{ where.step }}, rounding to {{ format }} has moved {{ state }} by {{ size|percent }}. In "
        "fp32 that state stays as it is.",
        "Hold that state in fp32, or restore it from a copy and do not undo a change by arithmetic.",
    ),
    "poisoned-state": Words(
        "the state that is named "
        "{{ names[:2]|listed }}{{ ' and %d more' % (names|length - 2) if names|length > 2 }} is NaN or "
        "infinite from step {{ where.step }} on. A skipped step does not undo that.",
        "Compute what leads to it in fp32.",
    ),
    "training-differs": Words(f"the loss is {APART}", "Look at what the training does only under AMP."),
    "training-differs/read-out": Words(
        "the number that is read out at {{ where|line }} is " + APART, "Compute that number in fp32."
    ),
    "shrinking-headroom": Words(
        "{{ where|place }} has grown to {{ peak|number }} by step {{ where.step }}, and {{ format }}'s limit "
        "is {{ limit|number }}. The forecast is an overflow near step {{ forecast|number }}.",
        "Watch it for longer, or compute it in fp32.",
    ),
    "raises-under-amp": _raises("it does not take {{ format }} values", WIDEN),
    "raises-under-amp/no-kernel": _raises("that operator is refused in {{ format }}", WIDEN),
    "raises-under-amp/unsafe": _raises("CUDA's autocast refuses that operator", WIDEN),
    "raises-under-amp/cross-entropy": _raises(
        "CUDA's autocast refuses that operator",
        "Drop the final sigmoid, and use BCEWithLogitsLoss or binary_cross_entropy_with_logits.",
    ),
    "raises-under-amp/large-constant": _raises(
        "a constant is too large for {{ format }}",
        "Use torch.finfo(x.dtype).min or .max in the constant's place.",
    ),
    "raises-under-amp/numpy": _raises("NumPy has no {{ format }}", "Call .float() before .numpy()."),
    "raises-under-amp/mixed-types": _raises(
        "it gets {{ format }} and fp32 tensors together, and autocast has no rule that casts them for it",
        "Cast one to the other's type, as with .to(other.dtype).",
    ),
    "raises-under-amp/custom-function": _raises(
        "the autograd Function {{ raised.custom_function }} lacks custom_fwd and custom_bwd, so its "
        "backward runs "
        "outside autocast",
        "Decorate its forward with torch.amp.custom_fwd, and its backward with torch.amp.custom_bwd.",
    ),
    "forward-outside-autocast": Words(
        f"the script opens autocast, but calls its model outside it{AT}.",
        "Move that call into the autocast block.",
    ),
    "no-loss-scaling": Words(
        f"the script trains in fp16 with no loss scaling{AT}, and "
        "{% if lost %}the gradient of {{ lost[0] }} underflows to 0 as a whole."
        "{% else %}{{ share|percent }} of the gradients' values underflow to 0.{% endif %}",
        f"Use a GradScaler: {ORDER}." + "{{ ' Or use bf16.' if bf16 }}",
    ),
    "clip-before-unscale": Words(
        f"the gradients are clipped while they are still scaled{AT}, so those that reach the optimizer "
        f"{GRADIENTS_ARE}.",
        "Call scaler.unscale_(optimizer) before clipping.",
    ),
    "scaler-misused/stepped-while-scaled": Words(
        f"the optimizer steps on gradients that are still scaled{AT}, and {GRADIENTS_ARE}.",
        "Call scaler.step(optimizer) there, and then scaler.update().",
    ),
    "scaler-misused/rescaled-early": Words(
        f"the loss scale changes in mid-accumulation{AT}, so gradients of different scales are added up.",
        "Call scaler.update() only after scaler.step().",
    ),
    "scaler-misused/made-again": Words(
        f"the script makes a new scaler for every step{AT}, so the loss scale can never adapt.",
        "Make one scaler, before the loop.",
    ),
    "scaler-misused/never-updated": _misused("the scaler is never updated, so its second step raises"),
    "scaler-misused/unscaled-twice": _misused(
        "the gradients are unscaled twice with no update between, which raises"
    ),
    "scaler-misused/updated-early": _misused(
        "the scaler is updated with no step before it, as in mid-accumulation, which raises"
    ),
    "scaler-misused/unscaled-late": _misused("the scaler is not updated after its step, so unscaling raises"),
    "scaler-misused/nothing-scaled": _misused(
        "the scaler steps although it has scaled no loss, which raises"
    ),
    "steps-skipped": Words(
        "the scaler skipped {{ skipped }} of the last {{ steps }} steps"
        + f"{AT}, after its scale should have settled.",
        "Leave the scaler's growth and back-off at their defaults."
        "{{ ' If that does not help, use bf16.' if bf16 }}",
    ),
    "updates-differ/gradients": _updates_differ(
        "the gradients that reach the optimizer are off by {{ error|percent }}"
    ),
    "updates-differ/size": _updates_differ("its updates are {{ '%.3g' % ratio }} times the size"),
}

_environment = jinja2.Environment(undefined=jinja2.StrictUndefined)
_environment.filters |= {
    "percent": percent,
    "counted": counted,
    "listed": listed,
    "told": jinja2.pass_context(
        lambda context, finding: _filled(_message_of(finding), finding, context["format"])
    ),
    "place": described,
    "layer": layer_words,
    "line": line_words,
    "number": lambda value: f"{value:,.0f}" if value < 1e9 else f"{value:.2g}",
    "quoted": lambda error: re.split(r"(?<=\.) ", error)[0][:QUOTED_LENGTH].rstrip("."),
}
_compiled = cache(_environment.from_string)


def _message_of(finding: ModelFinding) -> str:
    return SYMPTOMS.get(finding.kind) or CAUSES[finding.kind].message


def _filled(template: str, finding: ModelFinding, number_format: str, **more: object) -> str:
    if number_format in SCALED_FORMATS and finding.kind != "rounding/unplaced":
        number_format = "bf16"  # in which its operators' results are held
    return _compiled(template).render(finding.facts, where=finding.where, format=number_format, **more)


def message(findings: Iterable[ModelFinding], result: CellResult, after_a_colon: bool = False) -> str | None:
    sentences = []
    for number, finding in enumerate(findings):
        text = _filled(_message_of(finding), finding, result.cell.format)
        is_quoted = finding.kind == "failed"
        sentences.append(text if is_quoted or (after_a_colon and not number) else starting(text))
    return " ".join(sentences) or None


def numerics_reason(result: CellResult) -> str | None:
    return message(result.verdict.reasons, result)


def told(result: CellResult, finding_id: str) -> str | None:
    return message([finding for finding in result.findings if finding.id == finding_id], result)


def remedy(finding: ModelFinding, result: CellResult) -> str:
    """A fault's remedy goes on to say what was tried."""
    cause = finding.facts.get("cause", finding)
    advice = _filled(
        CAUSES[cause.kind].remedy, cause, result.cell.format, bf16="bf16" not in result.ruled_out
    )
    if not finding.is_fault or not result.trials:
        return advice
    worked = [trial.remedy for trial in result.trials if trial.worked]
    is_untried = cause.id in OF_THE_USERS_LOGIC or (worked and cause.kind == "predictions-change/scaled")
    if not is_untried and not any(not change.format for change in worked):
        return on_trials(result)  # the advice was tried, and did not hold
    if any(map(is_in_a_library, worked)) and (recipe := recipe_for(result)):
        kept = "it" if recipe.edits else "the loss" if recipe.keeps_the_loss else "whole layers"
        advice = f"That line is in a library, so keep {kept} in fp32."
    elif searched := next((change for change in worked if change.kind == "search"), None):
        advice = (
            advice
            if cause.id in ("rounded-table", "frozen-state", "drifting-state", "no-master-weights")
            else f"Compute {_change(searched)}."
        )
    return f"{advice} {on_trials(result)}"


def on_trials(result: CellResult) -> str:
    if not (worked := [trial for trial in result.trials if trial.worked]):
        tried = [f"It tried {_change(trial.remedy)}, and {_shortfall(trial)}." for trial in result.trials]
        return " ".join([NOTHING_HELPED, *tried]) if tried else ""
    first, *others = worked
    text = f"ampbench tried {_change(first.remedy)}, and that worked"
    if first.remedy.kind in ("line", "layer", "search") and first.low_precision_share:
        text += f", with {percent(first.low_precision_share)} of the arithmetic still in {result.cell.format}"
    return f"{text}." + "".join(f" So did {_change(trial.remedy)}." for trial in others)


def _change(tried: Change) -> str:
    if tried.kind == "search":
        buffers = (f"the buffer {name}" for name in tried.buffers)
        layers = list(map(layer_words, tried.layers))
        if len(layers) > MOST_LAYERS_NAMED:
            layers[1:] = [f"{len(layers) - 1} more like it"]
        return f"{listed([*buffers, *map(line_words, tried.lines), *layers])} in fp32"
    return {
        "everything": "every line that has 16-bit values in fp32",
        "fresh-casts": "autocast without its cache",
        "no-scaling": "a loss scale of 1",
        "line": f"{line_words(tried.place)} in fp32",
        "layer": f"{layer_words(str(tried.place.layer))} in fp32",
        "format": tried.format,
        "master-weights": "fp32 weights",
        "eps": "an eps of 1e-4",
    }[tried.kind]


def _shortfall(trial: Trial) -> str:
    return "that left no arithmetic in 16 bits" if trial.low_precision_share == 0 else "that was not enough"
