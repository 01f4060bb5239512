"""Times single calls, each waited for. The throughput loop queues its calls, and so cannot give this."""

from collections.abc import Callable
from contextlib import nullcontext
from time import perf_counter
from typing import Protocol, runtime_checkable

from ampbench.messages.timing import Calls
from ampbench.protocols.task import Stepper
from ampbench.worker.data.feed import Feed

MOST_CALLS = 500  # in a round, since each is stored


@runtime_checkable
class Generates(Protocol):
    def first_token(self) -> None:
        """Queues a prompt and its first new token."""


def time_calls(stepper: Stepper, seconds: float) -> Calls:
    """The calls take batches that are already on the device, so that no data loading counts."""
    feed = getattr(stepper, "feed", None)
    with feed.replaying(feed.take()) if isinstance(feed, Feed) else nullcontext():
        if not isinstance(stepper, Generates):
            return Calls(latencies=_timed(stepper.step, stepper.synchronise, seconds))
        return Calls(
            latencies=_timed(stepper.step, stepper.synchronise, seconds / 2),
            first_tokens=_timed(stepper.first_token, stepper.synchronise, seconds / 2),
        )


def _timed(call: Callable[[], object], wait: Callable[[], None], seconds: float) -> list[float]:
    call()  # caches are cold after another worker's turn
    wait()
    found: list[float] = []
    ends = perf_counter() + seconds
    while not found or (perf_counter() < ends and len(found) < MOST_CALLS):
        started = perf_counter()
        call()
        wait()
        found.append(perf_counter() - started)
    return [round(latency, 7) for latency in found]
