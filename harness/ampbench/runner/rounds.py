"""One timed round of one comparison, with its workers taking turns or running alone."""

from contextlib import ExitStack, closing
from typing import Any

from ampbench.collectors.sampler import Sampler
from ampbench.plan.cell import Plan
from ampbench.plan.planner import CPU_SECONDS
from ampbench.runner import experiments
from ampbench.runner.participant import Participant

BLOCK_SECONDS = 0.25
FEWEST_BLOCKS = 8  # in a round, since the machine's speed wanders less between short turns
WARMUP_SHARE = 0.25  # of the timed seconds, at the least


def warm_up_arguments(plan: Plan) -> dict[str, Any]:
    block_seconds = min(BLOCK_SECONDS, plan.seconds / FEWEST_BLOCKS)
    return {"seconds": plan.warmup or WARMUP_SHARE * plan.seconds, "block_seconds": block_seconds}


class Entrant:
    def __init__(self, participant: Participant, cleanup: ExitStack) -> None:
        self.participant = participant
        self.timed_seconds = 0.0
        self._prepared = False
        if participant.worker:
            device = participant.plan.devices[participant.cell.device]
            self._sampler = cleanup.enter_context(
                closing(Sampler(participant.worker.pid, device, participant.write))
            )

    @property
    def running(self) -> bool:
        return self.participant.worker is not None

    def prepare(self) -> None:
        if not self._prepared:
            self._prepared = True
            self.participant.configure()
            self.participant.record |= self.participant.ask("prepare", "building the model")

    def warm_up(self) -> None:
        self.prepare()
        plan = self.participant.plan
        self.participant.record |= self.participant.ask(
            "warm_up", "warming up", overtime=plan.warmup or 0, **warm_up_arguments(plan)
        )

    def measure(self, seconds: float) -> None:
        """Times blocks back to back for this long; 0 gives one block."""
        if not self.running:
            return

        def tick() -> None:
            self._sampler.sample()
            self.participant.progress.tick()

        with self._sampler.window():
            reply = self.participant.ask("measure", "being timed", tick, overtime=seconds, seconds=seconds)
        for block in reply.get("blocks", []):
            self.timed_seconds += block["seconds"]
            self.participant.write("block", block)

    def finish(self, schedule: str) -> None:
        self.participant.record |= self.participant.ask("finish", "finishing") | {"schedule": schedule}
        if self.running and self.participant.plan.experiments:
            experiments.after_timing(self.participant, self._sampler)
        self.participant.leave("worker")


def time_round(participants: list[Participant]) -> None:
    plan, cell = participants[0].plan, participants[0].cell
    with ExitStack() as cleanup:
        entrants = [Entrant(participant, cleanup) for participant in participants]
        schedule = plan.schedule
        if schedule == "auto":
            schedule = (
                "alone" if plan.devices[cell.device].accelerator or _has_live_data(entrants) else "turns"
            )
        if schedule == "turns":
            _take_turns(entrants, plan.seconds)
        else:  # a loader delivers in bursts, which a short round would not average out
            _run_alone(entrants, CPU_SECONDS if plan.cell_seconds else plan.seconds)


def _has_live_data(entrants: list[Entrant]) -> bool:
    """A live loader would prefetch during the other workers' turns."""
    for entrant in entrants:
        entrant.prepare()
        if entrant.running:
            return bool(entrant.participant.record["live_data"])
    return False


def _run_alone(entrants: list[Entrant], seconds: float) -> None:
    for entrant in entrants:
        entrant.warm_up()
        entrant.measure(seconds)
        entrant.finish("alone")


def _take_turns(entrants: list[Entrant], seconds: float) -> None:
    for entrant in entrants:
        entrant.warm_up()
    # Whoever is furthest behind goes next, so a fast cell's blocks spread among a slow one's.
    while waiting := [each for each in entrants if each.running and each.timed_seconds < seconds]:
        min(waiting, key=lambda entrant: entrant.timed_seconds).measure(0)
    for entrant in entrants:
        entrant.finish("turns")
