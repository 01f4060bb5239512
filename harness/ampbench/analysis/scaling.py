"""What a cell's several workers gain and lose, from the phases of its own rounds."""

from collections.abc import Mapping
from statistics import geometric_mean as centre
from statistics import median

from ampbench.analysis.estimate import CONFIDENCE, geometric_mean, paired_ratio
from ampbench.analysis.result import ByRound, CellResult, Member, Neighbour, Scaling
from ampbench.analysis.timing import round_throughputs
from ampbench.plan.cell import Cell, Plan
from ampbench.protocols.ranks import ALONE, APART
from ampbench.store.record_types import BlockRecord, ExchangeRecord, WorkerRecord


def at_once(result: CellResult, plan: Plan, blocks: list[BlockRecord], phases: list[BlockRecord]) -> Scaling:
    """Compares a model on each of several devices at once with the same on each one alone."""
    alone, total = _by_rank(phases, ALONE), result.timing.by_round
    members: list[Member] = [
        Neighbour(
            **vars(_member(result.cell, plan, rank, speeds)),
            alone_throughput=centre(alone[rank].values()),
            loss=paired_ratio(speeds, alone[rank], plan.confidence).shortfall(),
        )
        for rank, speeds in _by_rank(blocks, None).items()
    ]
    separately = {number: sum(speeds[number] for speeds in alone.values()) for number in total}
    return Scaling(members, paired_ratio(total, separately, plan.confidence))


def over_ranks(
    result: CellResult,
    plan: Plan,
    found: Mapping[str, CellResult],
    phases: list[BlockRecord],
    workers: list[WorkerRecord],
    exchange: ExchangeRecord | None,
) -> Scaling:
    cell, joined = result.cell, result.timing.by_round
    alone, apart = _by_rank(phases, ALONE)[0], _by_rank(phases, APART)
    ideal = {number: cell.ranks * speed for number, speed in alone.items()}
    # Ranks wait for the slowest whatever they send, so that wait is not counted as communication.
    silent = {number: cell.ranks * min(speeds[number] for speeds in apart.values()) for number in joined}
    slowest = min(apart, key=lambda rank: centre(apart[rank].values()))
    lags = [
        median(speeds[number] for rank, speeds in apart.items() if rank != slowest) / speed
        for number, speed in apart[slowest].items()
    ]
    uncompressed = found[cell.uncompressed_id].timing.by_round if cell.uncompressed_id else {}
    return Scaling(
        members=[_member(cell, plan, rank, speeds) for rank, speeds in apart.items()],
        scaling_efficiency=paired_ratio(joined, ideal, plan.confidence),
        single_throughput=centre(alone.values()),
        silent_throughput=centre(silent.values()),
        comm_share=paired_ratio(joined, silent, plan.confidence).shortfall().clipped(0, 1),
        least_comm_share=min(1 - joined[number] / silent[number] for number in joined),
        comm_speedup=paired_ratio(joined, uncompressed, plan.confidence),
        comm_bytes=max(worker.comm_bytes or 0 for worker in workers),
        comm_bytes_saved=max(worker.comm_bytes_saved or 0 for worker in workers),
        comm_error=exchange.comm_error if exchange else None,
        slowest_rank=slowest,
        # Some rank is always last, so the interval allows for its having been picked out of many.
        slowest_lag=geometric_mean(lags, 1 - (1 - CONFIDENCE) / cell.ranks),
    )


def _by_rank(blocks: list[BlockRecord], phase: str | None) -> dict[int, ByRound]:
    chosen = [block for block in blocks if block.phase == phase]
    ranks = sorted({block.rank for block in chosen})
    return {rank: round_throughputs(block for block in chosen if block.rank == rank) for rank in ranks}


def _member(cell: Cell, plan: Plan, rank: int, speeds: ByRound) -> Member:
    node = cell.nodes[rank * len(cell.nodes) // len(cell.devices)] if cell.nodes else None
    device = plan.devices_of(cell)[rank]
    return Member(rank, node, device.id, device.name, centre(speeds.values()))
