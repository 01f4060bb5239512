"""What several devices and several workers gain and lose, in sentences."""

from ampbench.analysis.result import CellResult, Neighbour
from ampbench.analysis.results import Results
from ampbench.figures import percent, ratio_with_interval, share_with_interval, significant, size
from ampbench.text import listed


def against_first_device(results: list[CellResult], everything: Results) -> str:
    phrases, first = [], ""
    for result in filter(_counts, results):
        speedup = result.timing.device_speedup
        if speedup and (other := everything[str(result.timing.first_device_id)]).trustworthy:
            first = other.location.device
            phrases.append(f"{ratio_with_interval(speedup)} in {result.label}")
    return f"This device's speed as a multiple of {first}'s: {listed(phrases)}." if phrases else ""


def headline(results: list[CellResult]) -> str:
    if not (sound := [result for result in results if result.scaling.members and _counts(result)]):
        return ""
    if results[0].cell.ranks == 1:
        best = max(sound, key=lambda result: result.throughput.value)
        total = f"The devices total {significant(best.throughput.value)} samples/s in {best.label}."
        return f"{total} {losses(best.scaling.neighbours)}"
    # Of each precision's ways to communicate, the table has the rest.
    shown = [result for result in sound if not result.cell.variant] or sound
    shares = (
        f"{share_with_interval(result.scaling.scaling_efficiency)} in {result.label}" for result in shown
    )
    return f"Scaling efficiency over {results[0].cell.ranks} ranks is {listed(shares)}."


def _counts(result: CellResult) -> bool:
    return result.trustworthy and result.cell.role != "control"


def findings(result: CellResult) -> str | None:
    found, sentences = result.scaling, []
    if saved := found.comm_bytes_saved:
        error = "" if found.comm_error is None else f", and adds an error of {percent(found.comm_error)}"
        whole = size((found.comm_bytes or 0) + saved)
        sentences.append(
            f"Compression saves {size(saved)} of each rank's {whole} of gradients a step{error}."
        )
    if found.members and found.slowest_lag.is_above(1):
        member, lag = found.members[found.slowest_rank or 0], ratio_with_interval(found.slowest_lag)
        where = f"{member.device} of node {member.node}" if member.node else member.device
        sentences.append(f"Rank {member.rank} ({where}) holds the others back: its step takes {lag} as long.")
    return " ".join(sentences) or None


def losses(neighbours: list[Neighbour]) -> str:
    losing = [member for member in neighbours if member.loss.value > 0 and not member.loss.includes(0)]
    phrases = [f"{member.device} loses {share_with_interval(member.loss)}" for member in losing]
    if rest := [member.device for member in neighbours if member not in losing]:
        phrases.append(f"{listed(rest)} {'shows' if len(rest) == 1 else 'show'} no measurable loss")
    return f"Against running alone, {listed(phrases)}."
