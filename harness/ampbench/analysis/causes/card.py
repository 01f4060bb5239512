"""Causes in the card itself: clocks that are held back, and memory that spills to the host."""

from ampbench.analysis.causes import remedies
from ampbench.analysis.causes.case import Case
from ampbench.analysis.result import Cause, Readings
from ampbench.figures import percent, size, times

POWER_CAP = "power cap"
THROTTLED_SHARE = 0.25
# Shares of the top clock. That is a ceiling which a loaded card need not reach: an RTX 3090's is 2100 MHz,
# its rated boost 1695 and its base clock 1395.
LOWERED_BY_HEAT, LOWERED_BY_POWER = 0.9, 0.6


def clock_is_healthy(read: Readings) -> bool:
    """For the throttle reasons that the card gave. False if its clocks could not be read."""
    clock, top = read.sm_clock_mhz, read.max_sm_clock_mhz
    least = LOWERED_BY_POWER if read.throttle_reasons == POWER_CAP else LOWERED_BY_HEAT
    return bool(clock and top and clock >= least * top)


def was_held_back(read: Readings) -> bool:
    """A busy card normally runs at its power cap, so that alone is no news."""
    return not clock_is_healthy(read) if read.throttle_reasons == POWER_CAP else bool(read.throttle_reasons)


def throttled(case: Case) -> Cause | None:
    """A reason alone is common and harmless, so the clock must have fallen too."""
    read = case.result.readings
    clock, top, share = read.sm_clock_mhz, read.max_sm_clock_mhz, read.throttled_share or 0
    if share < THROTTLED_SHARE or clock_is_healthy(read):
        return None
    evidence = f"The card reported {read.throttle_reasons} in {percent(share)} of its readings"
    if not clock or not top:
        return Cause("throttled", False, f"{evidence}; its clocks could not be read.", remedies.COOL)
    evidence += f", and ran at {clock:,.0f} of {top:,.0f} MHz."
    expectation = f"Up to {times(top / clock)} the throughput at full clocks."
    lost = case.step_seconds * (1 - clock / top)
    return Cause("throttled", True, evidence, remedies.COOL, lost, expectation, top / clock)


def memory_spill(case: Case) -> Cause | None:
    if not (spilled := case.result.readings.spilled_bytes):
        return None
    capacity = case.device.memory_bytes
    evidence = (
        f"It held {size(capacity + spilled)} on a card of {size(capacity)}, so the rest lay in the host's "
        "memory."
    )
    return Cause("memory-spill", True, evidence, remedies.FIT_THE_CARD)
