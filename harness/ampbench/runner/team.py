"""A cell that owns several workers, on this node and any others, within a round or an audit."""

import re
import secrets
import tempfile
from collections.abc import Sequence
from typing import Any

from ampbench.plan.cell import Cell
from ampbench.protocols.ranks import ALONE, APART, JOINED
from ampbench.runner.crew import BUILDING, Crew
from ampbench.runner.launcher import START_SECONDS
from ampbench.runner.participant import Round
from ampbench.runner.peers import Message
from ampbench.runner.rounds import warm_up_arguments
from ampbench.store.records import Record
from ampbench.text import listed

# What the other ranks say when one has failed.
AFTERMATH = re.compile(
    r"Connection (closed|reset)|Dist(Network|Backend|Store)Error|gloo/transport|remote process exited"
)
PEERS_MARGIN_SECONDS = 60.0
SIGNATURE = ("rank", "node", "device")
Phase = tuple[str, int | None]  # with the one worker that steps in it, if the others wait


class Team:
    """After a failure it ignores every call, so that the other cells carry on."""

    def __init__(self, cell: Cell, current: Round) -> None:
        self.cell, self._current, self._launcher = cell, current, current.launcher
        self._plan, self._log = current.launcher.plan, current.writer.log_name(cell)
        self._crew = Crew(cell, current.launcher, current.writer.folder, current.progress)
        self._own_phase = JOINED if cell.ranks > 1 else APART
        self.phases: list[Phase] = [(JOINED, None), (APART, None), (ALONE, 0)]
        variables = self._launcher.variables(cell)
        if cell.ranks > 1:
            here = self._plan.devices_of(cell)[: cell.ranks // self._plan.nodes]
            variables = self._launcher.rank_variables(cell, here)
        else:
            self.phases = [(APART, None), *((ALONE, rank) for rank in range(len(cell.devices)))]
        self.timed_seconds = dict.fromkeys(self.phases, 0.0)
        self.record: Record = {
            "status": "ok",
            "log": self._log.replace(".log", ".rank-0.log"),
            "variables": variables,
        }
        self._likeness = cell.environment, cell.ranks, frozenset(variables.items())
        self._prepared = False

    @property
    def running(self) -> bool:
        return bool(self.record["status"] == "ok")

    def prepare(self) -> None:
        if self._prepared:
            return
        self._prepared, cell, count = True, self.cell, len(self.cell.devices)
        port = self._launcher.ranks.port_for(self._likeness) if cell.ranks > 1 else 0
        self._current.progress.doing(f"{cell.label} is starting its workers")
        self._order("start", 2 * START_SECONDS, log=self._log, port=port)
        self._order("configure", self._plan.timeout)
        if cell.ranks == 1:
            self._note(
                self._ask(
                    "prepare_neighbour", BUILDING, [{"number": n, "count": count} for n in range(count)]
                )
            )
            return
        binding = self._plan.devices[cell.device].binding(cell.framework)
        assert binding
        arguments = {
            "backend": binding.collectives,
            "meeting": secrets.token_hex(8),
            "comm_precision": cell.comm_precision,
        }
        # Longer than any limit of the harness's, which says more when it is passed.
        patience = self._plan.timeout + self._plan.seconds + (self._plan.warmup or 0) + PEERS_MARGIN_SECONDS
        self._note(self._ask("prepare_rank", BUILDING, [arguments | {"patience": 2 * patience}] * count))

    def warm_up(self) -> None:
        self.prepare()
        arguments = warm_up_arguments(self._plan)
        self._note(self._work("warm_up", "warming up", 2 * (self._plan.warmup or 0), **arguments))

    def measure(self, phase: Phase, seconds: float) -> None:
        """Times blocks back to back for this long; 0 gives one block."""
        name, only = phase
        own = name == self._own_phase
        with tempfile.TemporaryDirectory(prefix="ampbench-") as signals:
            replies = self._work(
                "measure", "being timed", seconds, only, own, phase=name, seconds=seconds, signals=signals
            )
        for reply in replies:
            for block in reply.pop("blocks"):
                self.timed_seconds[phase] += block["seconds"] / len(replies)
                self._write("block" if own else "pace", reply | block | ({} if own else {"phase": name}))

    def finish(self, schedule: str) -> None:
        self._note(self._ask("finish", "finishing", [{}] * len(self.cell.devices)))
        self._write("worker", self.record | {"schedule": schedule})
        self._order("stop", PEERS_MARGIN_SECONDS, failed=False)

    def audit(self) -> None:
        """Of the gradients that its ranks exchange."""
        self.prepare()
        found = self._work("audit", "being audited")
        failures = {} if self.running else {"gradients": self.record["reason"]}
        self._write("experiment", (found[0] if found else {}) | {"failures": failures})
        self._order("stop", PEERS_MARGIN_SECONDS, failed=False)

    def close(self) -> None:
        self._crew.close()

    def _work(
        self,
        what: str,
        stage: str,
        overtime: float = 0,
        only: int | None = None,
        sampled: bool = False,
        **given: Any,
    ) -> list[Record]:
        arguments = [
            given | {"what": what} if only in (None, rank) else None for rank in range(len(self.cell.devices))
        ]
        return self._ask("teamwork", stage, arguments, overtime, sampled)

    def _ask(
        self,
        name: str,
        stage: str,
        arguments: Sequence[Message | None],
        overtime: float = 0,
        sampled: bool = False,
    ) -> list[Record]:
        self._current.progress.doing(f"{self.cell.label} is {stage}")
        limit = self._plan.timeout + overtime
        return self._order(
            "ask", limit, name=name, stage=stage, limit=limit, arguments=arguments, sampled=sampled
        )

    def _order(self, verb: str, longest: float, **details: Any) -> list[Record]:
        """Gives every worker's reply, or none."""
        if not self.running:
            return []
        answers = self._on_every_node(verb, longest, details)
        replies, failures, records = (
            [item for answer in answers for item in answer[part]]
            for part in ("replies", "failures", "records")
        )
        for record in records:
            self._write(record.pop("kind"), record)
        if not failures:
            return sorted(replies, key=lambda reply: reply["rank"])
        self.record |= _first_fault(failures, self.cell)
        self._on_every_node("stop", PEERS_MARGIN_SECONDS, {"failed": True})
        return []

    def _on_every_node(self, verb: str, longest: float, details: Message) -> list[Message]:
        peers, tick = self._launcher.seat.peers, self._current.progress.tick
        for peer in peers:
            peer.send({"cell_id": self.cell.cell_id, "verb": verb, **details})
        own = self._crew.carry_out(verb, **details)
        return [own, *(peer.receive(longest + PEERS_MARGIN_SECONDS, tick) for peer in peers)]

    def _note(self, replies: list[Record]) -> None:
        """Of a number, the largest over the workers; of anything else, the first worker's."""
        for name in {name for reply in replies for name in reply} - set(SIGNATURE):
            values = [reply[name] for reply in replies if name in reply]
            self.record[name] = max(values) if isinstance(values[0], (int, float)) else values[0]

    def _write(self, kind: str, fields: Record) -> None:
        self._current.writer.write(self.cell, kind, fields)


def _first_fault(failures: list[Record], cell: Cell) -> Record:
    first = min(
        failures, key=lambda each: (bool(AFTERMATH.search(each["reason"])), each["status"] == "timeout")
    )
    alike = [each for each in failures if each["reason"] == first["reason"]]
    if cell.ranks > 1:
        who = f"Rank{'s' * (len(alike) > 1)} {listed(map(str, sorted(each['rank'] for each in alike)))}"
    else:
        who = f"On {listed(each['device'] for each in alike)}"
    reason = first["reason"] if first["status"] == "unsupported" else f"{who}: {first['reason']}"
    return {name: value for name, value in first.items() if name not in SIGNATURE} | {"reason": reason}
