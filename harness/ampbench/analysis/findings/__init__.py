"""Judges an audit. Its measurements show symptoms, and a closer look traces those to their causes."""

from dataclasses import replace
from typing import NamedTuple

from ampbench.analysis.findings import (
    accuracy,
    course,
    located,
    operators,
    own_loop,
    predictions,
    raised,
    training,
)
from ampbench.analysis.findings.finding import INCONCLUSIVE, OK, ModelFinding, Verdict, found, worst
from ampbench.messages.faults import Place
from ampbench.protocols.precision import FORMATS, Format
from ampbench.protocols.recipe import LOSS
from ampbench.store.record_types import AuditRecord

LATE_SYMPTOMS = ("training-differs", "shrinking-headroom")  # which are findings if no cause is known


class Judgement(NamedTuple):
    verdict: Verdict
    findings: list[ModelFinding]  # the causes, with the deepest first

    @property
    def faults(self) -> list[ModelFinding]:
        return [finding for finding in self.findings if finding.is_fault]


def judge(
    audit: AuditRecord, baseline: AuditRecord | None, number_format: Format, is_baseline: bool = False
) -> Judgement:
    """The verdict is that of the worst symptom or cause. Its reasons are the causes, if any are known."""
    verdict = _of_symptoms(audit, baseline, number_format, is_baseline)
    if is_baseline or not baseline or not baseline.ok:
        return Judgement(verdict, [])
    if not audit.ok:
        return Judgement(verdict, [raised.cause(audit, audit.raised)] if audit.raised else [])
    judged = Judgement(verdict, _causes(audit, baseline, number_format, verdict))
    faults, severity = judged.faults, worst([*verdict.reasons, *judged.faults]).severity
    if not faults or severity == OK:
        return judged
    return judged._replace(
        verdict=Verdict(severity, faults[0].where.layer or verdict.first_bad_layer, (*faults,))
    )


def _of_symptoms(
    audit: AuditRecord, baseline: AuditRecord | None, number_format: Format, is_baseline: bool
) -> Verdict:
    if not audit.ok:
        return Verdict.of(found("not-checked", INCONCLUSIVE, reason=audit.reason))
    non_finite = training.non_finite(audit, number_format)
    usual = not is_baseline and baseline and baseline.ok and training.non_finite(baseline, FORMATS["fp32"])
    # A NaN that fp32 meets only after the steps that were compared leaves that comparison standing.
    if usual and (not usual.where.step or (non_finite and usual.where.step <= 2 * audit.real_steps.steps)):
        return Verdict.of(found("baseline-not-finite", INCONCLUSIVE))
    if non_finite:
        return Verdict.of(non_finite)
    if poisoned := not is_baseline and course.poisoned(audit, baseline):
        return Verdict.of(poisoned)
    symptoms: list[ModelFinding] = []
    if not is_baseline:
        of_training = training.no_master_weights(audit.updates) or training.scale_collapsed(audit)
        changed = predictions.changed(audit, number_format)
        symptoms += [*_unplaced(of_training), *accuracy.symptoms(audit, number_format), *_unplaced(changed)]
        symptoms += filter(None, [predictions.unexplained(audit, number_format)])
        if baseline and baseline.ok:
            late = course.symptoms(audit, baseline, number_format.largest)
            symptoms = [*course.broken_invariants(audit, baseline), *symptoms, *late]
    if audit.real_steps.weights_moved is False:
        symptoms.append(found("no-weight-moved", INCONCLUSIVE, steps=audit.real_steps.steps))
    if all(symptom.severity == OK for symptom in symptoms):
        return Verdict.of(found("no-problem", OK, steps=audit.step_count), *symptoms)
    return Verdict.of(worst(symptoms))


def _unplaced(symptom: ModelFinding | None) -> list[ModelFinding]:
    """These show in one layer, which need not be the layer in which the error starts."""
    return [replace(symptom, where=Place())] if symptom else []


def _causes(
    audit: AuditRecord, baseline: AuditRecord, number_format: Format, verdict: Verdict
) -> list[ModelFinding]:
    of_the_loop = own_loop.causes(audit, audit.own_loop, number_format, verdict) if audit.own_loop else []
    if any(finding.id not in own_loop.INDIRECT for finding in of_the_loop):
        return of_the_loop
    causes = _of_wrong_numbers(audit, baseline, number_format, verdict) if verdict.is_wrong else []
    of_updates = [finding for finding in of_the_loop if finding.severity != OK]
    seen = verdict if verdict.is_wrong or not of_updates else Verdict.of(*of_updates)
    if shown := located.cause(audit, baseline, number_format, seen):
        # An experiment outweighs a guess from the values.
        causes = [shown, *(cause for cause in causes if not cause.facts.get("is_hidden"))]
    causes += [reason for reason in verdict.reasons if reason.id in LATE_SYMPTOMS and not causes]
    causes += [finding for finding in of_the_loop if not causes or finding.id != "updates-differ"]
    hazard = training.fp16_under_bf16(audit, number_format)
    return [*causes, *filter(None, [hazard, None if shown else predictions.discrete_choice(audit)])]


def _of_wrong_numbers(
    audit: AuditRecord, baseline: AuditRecord, number_format: Format, verdict: Verdict
) -> list[ModelFinding]:
    operator, collapsed = operators.cause(audit, number_format, verdict), training.scale_collapsed(audit)
    if operator and collapsed and (operator.where.operator, operator.where.layer) == ("cast", LOSS):
        operator = None  # the loss's own gradient is too large, and no operator is to blame
    elif operator and collapsed:
        collapsed = replace(collapsed, facts=collapsed.facts | {"cause": operator})
    stuck, changed = training.no_master_weights(audit.updates), predictions.changed(audit, number_format)
    is_of_the_weights = stuck or (operator and operator.id == "optimizer-underflow")
    invariants = [] if is_of_the_weights else list(course.broken_invariants(audit, baseline))
    # Weights that a NaN has reached are no news beside the NaN's origin.
    has_hidden_itself = not operator or audit.real_steps.steps_finite or audit.real_steps.skipped_steps
    is_late = audit.finiteness.outputs_finite and not is_of_the_weights
    poisoned = course.poisoned(audit, baseline) if has_hidden_itself and is_late else None
    if number_format.is_scaled and any(
        one.is_wrong for one in map(Verdict.of, accuracy.symptoms(audit, number_format))
    ):
        changed = None  # it is then more than the format's ordinary cost
    if operator and operator.facts.get("is_hidden") and (invariants or stuck):
        operator = None
    return [*filter(None, [operator, poisoned, collapsed, stuck]), *invariants, *filter(None, [changed])]
