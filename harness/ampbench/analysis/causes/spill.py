"""Memory past the card's own, which drivers under WSL and Windows take from the host without an error."""

from ampbench.analysis.causes import remedies
from ampbench.analysis.causes.case import Case, Cause
from ampbench.analysis.figures import size
from ampbench.analysis.frames import Row
from ampbench.protocols.device import Device


def spilled_bytes(row: Row, device: Device) -> int:
    """A lower bound, since the driver and other processes hold some of the card too."""
    if device.on_host or not device.memory_bytes:
        return 0
    held = max(row.get("peak_memory_bytes") or 0, row.get("allocator_pool_bytes") or 0)
    return max(int(held) - device.memory_bytes, 0)


def memory_spill(case: Case) -> Cause | None:
    if not (spilled := spilled_bytes(case.row, case.device)):
        return None
    capacity = case.device.memory_bytes
    evidence = (
        f"It held {size(capacity + spilled)} on a card of {size(capacity)}, so the rest lay in the "
        "host's memory."
    )
    return Cause("memory-spill", True, evidence, remedies.FIT_THE_CARD)
