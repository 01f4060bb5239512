"""What limits the gain in solving a linear system, and what to try next."""

from ampbench.analysis.result import CellResult
from ampbench.figures import times
from ampbench.report.wording.answer import Step
from ampbench.report.wording.commands import Commands
from ampbench.report.wording.speed import recommend

MUCH_REFINEMENT = 1 / 3
LARGE_SYSTEM = 8192  # rows


def on_the_limit(results: list[CellResult]) -> str:
    best = recommend(results).best
    if not best or (share := (best.timing.measures or {}).get("refinement_share")) is None:
        return ""
    limit = "Refinement" if share >= MUCH_REFINEMENT else "The factorisation"
    return (
        f"{limit} limits the gain: refinement takes {share:.0%} of the time in {best.label}, and without it "
        f"the speed would be about {times(best.speedup.value / (1 - share))} {results[0].label}'s."
    )


def after_no_gain(results: list[CellResult], best: CellResult, commands: Commands) -> Step:
    """Factorising takes the cube of the size, and refining only its square."""
    if (size := int(best.cell.shape.get("size", LARGE_SYSTEM))) >= LARGE_SYSTEM:
        return Step(f"Keep {results[0].label}.")
    larger = commands.for_cells("run", [best], shape=best.cell.shape | {"size": min(4 * size, LARGE_SYSTEM)})
    return Step("Low precision gains more on a larger system. To try one:", larger)
