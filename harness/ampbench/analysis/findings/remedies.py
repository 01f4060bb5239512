"""Which remedies to try on a fault, the narrowest first."""

from collections.abc import Iterator

from ampbench.analysis.result import ModelFinding, Verdict
from ampbench.messages.faults import BACKWARD, Place, Remedy
from ampbench.protocols.recipe import WHOLE_MODEL
from ampbench.store.record_types import AuditRecord

OF_THE_WEIGHTS = {"no-master-weights": ("master-weights",), "optimizer-underflow": ("master-weights", "eps")}
# No change to a layer's precision mends a fault in a script's own loop.
OF_THE_LOOP = (
    "forward-outside-autocast",
    "no-loss-scaling",
    "clip-before-unscale",
    "scaler-misused",
    "steps-skipped",
    "updates-differ",
)


def candidates(
    audit: AuditRecord, verdict: Verdict, faults: list[ModelFinding], format_name: str
) -> Iterator[Remedy]:
    first = faults[0] if faults else None
    if first and first.id in OF_THE_LOOP:
        return
    if first and first.id in OF_THE_WEIGHTS:
        yield from map(Remedy, OF_THE_WEIGHTS[first.id])
        return
    place = first.where if first else Place(verdict.first_bad_layer)
    if place.file and not (audit.raised and audit.raised.phase == BACKWARD):
        yield Remedy("line", place)
    if place.layer and place.layer != WHOLE_MODEL:
        yield Remedy("layer", Place(place.layer))
    if audit.own_loop:  # which chooses its format itself
        return
    # bf16 has the wider range, and fp16 the finer steps.
    is_coarse = not first or first.id == "predictions-change"
    if other := {"fp16": "" if is_coarse and first else "bf16", "bf16": "fp16" if is_coarse else ""}.get(
        format_name
    ):
        yield Remedy("format", format=other)
