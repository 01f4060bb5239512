"""Tells a card that is held back from one that runs as it was designed to."""

from ampbench.analysis.frames import Row

POWER_CAP = "power cap"
# Shares of the top clock. That is a ceiling which a loaded card need not reach: an RTX 3090's is 2100 MHz,
# its rated boost 1695 and its base clock 1395.
LOWERED_BY_HEAT, LOWERED_BY_POWER = 0.9, 0.6


def clock_is_healthy(row: Row) -> bool:
    """For the throttle reasons that the card gave. False if its clocks could not be read."""
    clock, top = row.get("sm_clock_mhz"), row.get("max_sm_clock_mhz")
    least = LOWERED_BY_POWER if row["throttle_reasons"] == POWER_CAP else LOWERED_BY_HEAT
    return bool(clock and top and clock >= least * top)


def is_worth_a_note(row: Row) -> bool:
    """A busy card normally runs at its power cap, so that alone is no news."""
    if row["throttle_reasons"] == POWER_CAP:
        return not clock_is_healthy(row)
    return bool(row["throttle_reasons"])
