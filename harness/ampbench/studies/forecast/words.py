"""The sentences of a forecast's answer."""

from collections.abc import Iterator

from ampbench.analysis.forecast import PAYS, Forecast
from ampbench.analysis.result import CellResult
from ampbench.report.wording import forecasts as written
from ampbench.report.wording.answer import Lead, Step
from ampbench.text import listed

MEANINGS = {
    "Fits": "Whether that fits the card, with room for what is left out. Too close to say is maybe.",
    "Pays from batch": f"The first power of two with a speed-up of {PAYS}x or more. A quick host lowers it.",
    "Limited by": "Arithmetic, memory traffic, or the host, which must launch every operator.",
    "Forecast over tf32": "The speed-up over fp32 with TF32 switched on.",
    "Largest batch": "The largest that would fit, with room for what is left out.",
}
NOTICE = "This is a forecast. Nothing was timed, and no GPU was used."
METHOD = (
    "One step was traced on the CPU under CUDA's autocast rules. Each operator's time comes from its "
    "arithmetic and its bytes, the card's data sheet, and constants that were fitted to published results."
)
UNSEEN = (
    "The data loader, the host's real speed, torch.compile and several GPUs. Nor does it say whether the "
    "numbers hold, which ampbench check does."
)


class ForecastLead(Lead):
    @property
    def lines(self) -> list[tuple[str, Step]]:
        steps = [step for _, step in super().lines]
        lines = zip(("Forecast", "Memory", "Not seen", "Next step"), steps, strict=True)
        return [(heading, step) for heading, step in lines if step.text]


def lead(forecasts: list[Forecast], baseline: CellResult, step: Step) -> Lead:
    if not forecasts:
        return ForecastLead(
            f"There is none, since the step could not be traced. {baseline.outcome.reason}", "", "", step
        )
    has_a_batch = baseline.cell.unit == "samples"
    speeds = [written.on_speed(best, has_a_batch) for best in best_by_card(forecasts)]
    alone = f"There is no speed-up to give, since only {baseline.label} could be forecast."
    return ForecastLead(" ".join(speeds) or alone, _on_memory(forecasts, has_a_batch), UNSEEN, step)


def best_by_card(forecasts: list[Forecast]) -> list[Forecast]:
    """Gives each card's fastest precision beside the baseline. One that fits comes first, and then AMP."""
    others = [one for one in forecasts if one.label != one.baseline.label]
    return [
        max(
            (one for one in others if one.card.name == card),
            key=lambda one: (one.fits is not False, one.is_narrow, one.throughput),
        )
        for card in dict.fromkeys(one.card.name for one in others)
    ]


def _on_memory(forecasts: list[Forecast], has_a_batch: bool) -> str:
    by_size: dict[str, dict[str, None]] = {}
    for one in forecasts:
        by_size.setdefault(written.memory(one.memory_bytes), {})[one.label] = None
    short: dict[str, list[str]] = {}
    for card in dict.fromkeys(one.card.name for one in forecasts if not one.fits):
        own = [one for one in forecasts if one.card.name == card]
        short.setdefault(_room(own, has_a_batch), []).append(f"the {card}")
    needs = listed(f"{size} in {listed(labels)}" for size, labels in by_size.items())
    fitting = [f"On {listed(cards)}, {room}." for room, cards in short.items()] or ["That fits."]
    return " ".join([f"It would take {needs}.", *fitting])


def _room(on_one_card: list[Forecast], has_a_batch: bool) -> str:
    roomiest = max(on_one_card, key=lambda one: one.largest_batch)
    if fitting := [one.label for one in on_one_card if one.fits]:
        return f"there is room to spare only for {listed(fitting)}"
    if roomiest.largest_batch and has_a_batch:
        return f"there is room for batch {roomiest.largest_batch:,} in {roomiest.label}"
    if any(one.fits is None for one in on_one_card):
        return "it may not fit"
    return "no batch fits" if has_a_batch else "it does not fit"


def remarks(forecasts: list[Forecast], results: list[CellResult], cards: list[str]) -> Iterator[str]:
    if not forecasts:
        return
    for result in (result for result in results if not result.ran):
        yield f"There is no forecast for {result.label}. {result.outcome.reason}"
    for card in cards:
        had = [one.label for one in forecasts if one.card.name == card]
        if lacked := [result.label for result in results if result.ran and result.label not in had]:
            yield f"The {card} has no {listed(lacked, 'or')}."
    for one in (one for one in best_by_card(forecasts) if one.time().limit == "host"):
        unhindered = written.roughly(one.baseline.time().card / one.time().card)
        yield (
            f"On the {one.card.name}, {one.label} waits for the host, which is taken to be as slow as in the "
            f"published results. A quicker one moves the speed-up towards {unhindered}x."
        )
    if uncounted := list(dict.fromkeys(name for one in forecasts for name in one.trace.uncounted)):
        yield f"The arithmetic of {listed(uncounted)} is left out, which the range does not cover."
    if any(one.trace.is_recurrent for one in forecasts):
        yield "The range does not cover recurrent layers, since no published result had any."
    if not all(one.trace.is_fake for one in forecasts):
        yield "A real step was traced, since fake tensors could not be used. Other data may give other sizes."
