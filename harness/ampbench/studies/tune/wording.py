"""Where a search ended, in sentences."""

from ampbench.figures import percent, significant
from ampbench.protocols.recipe import LEAST_HEADROOM, LOSS, WHOLE_MODEL
from ampbench.studies.tune.records import Choice
from ampbench.text import listed

LAYERS_NAMED = 8


def verdict(outcome: str, choice: Choice, name: str, tolerance: float) -> str:
    plain, limit = f"Plain {name} gives {_error(choice.plain_error)}.", f"{tolerance:g}"
    if choice.plain_raises:
        plain = f"Plain {name} raises an exception."
    errors = f"{_error(choice.search_error)} on the search's {_batches(choice.search_batches)}"
    if choice.validation_batches:
        errors += (
            f", and {_error(choice.validation_error)} on {_batches(choice.validation_batches)} that it "
            "never saw"
        )
    if outcome in ("impossible", "out-of-budget"):
        remedy = "Loosen --tolerance, or stay in fp32." if outcome == "impossible" else "Raise --evaluations."
        return f"No choice that was tried meets {limit} with any arithmetic in {name}. {plain} {remedy}"
    if outcome == "not-validated":
        return (
            f"What was found does not hold to {limit}: it gives {errors}. Give more batches, or more "
            "--evaluations."
        )
    if outcome == "fp32-is-faster":
        advice = "For another device, use --objective coverage."
        return f"All-fp32 wins on this device: no mix within {limit} is faster. {advice}"
    if not (kept := choice.kept_fp32):
        return f"Plain {name} meets {limit} with no layer kept in fp32: it gives {errors}."
    if len(kept) > LAYERS_NAMED:
        kept = [*kept[:LAYERS_NAMED], f"{len(kept) - LAYERS_NAMED} more"]
    share = percent(choice.low_precision_share or 0)
    return (
        f"Keep {listed(kept)} in fp32. That leaves {share} of the arithmetic in {name}, with {errors}. "
        f"{plain}"
    )


def cautions(choice: Choice, objective: str) -> list[str]:
    if choice.kept_fp32 is None:
        return []
    notes = []
    if not choice.validation_batches:
        notes.append(
            "The task gives only one batch, so nothing was validated on unseen inputs. Give it more."
        )
    if spare := [name for name in choice.kept_fp32 if name not in (*(choice.needed_fp32 or ()), WHOLE_MODEL)]:
        purpose = "headroom" if objective == "coverage" else "speed or headroom"
        notes.append(f"Kept for {purpose}, and not for the error: {listed(spare[:LAYERS_NAMED])}.")
    if LOSS in choice.kept_fp32:
        notes.append("`apply` cannot reach your loss. Call that outside autocast, on outputs with .float().")
    if choice.out_of_budget:
        notes.append("The evaluations ran out, so a better choice may exist. Raise --evaluations.")
    if choice.headroom and choice.headroom < 1e9:
        warning = " Slightly larger inputs would overflow there." if choice.headroom < LEAST_HEADROOM else ""
        notes.append(f"Headroom is {significant(choice.headroom, 2)}x, at {choice.headroom_layer}.{warning}")
    return notes


def _error(value: float | None) -> str:
    return "NaN or infinity" if value is None else f"an error of {value:.2g}"


def _batches(count: int) -> str:
    return "1 batch" if count == 1 else f"{count} batches"
