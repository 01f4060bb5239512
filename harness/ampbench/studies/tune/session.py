"""Carries a search out in one worker, records each evaluation, and validates the result on unseen batches."""

from typing import Any

from ampbench.protocols.recipe import LEAST_HEADROOM
from ampbench.runner.participant import Participant
from ampbench.store.records import Record
from ampbench.studies.tune.search import EVERYTHING, OutOfBudget, Search, Verdict
from ampbench.studies.tune.tree import Kept, Tree
from ampbench.text import counted

SEARCHED_BATCHES = 2
RACE_SECONDS = 1.0


class WorkerGone(Exception):
    pass


def tune(participants: list[Participant]) -> None:
    (participant,) = participants
    participant.configure()
    try:
        participant.record |= _Session(participant).run()
    except WorkerGone:
        participant.progress.say("The search ended early.")
    participant.leave("worker")


class _Session:
    def __init__(self, participant: Participant) -> None:
        self._participant, self._options = participant, participant.plan.study_options
        self._spent, self._out_of_budget = 0, False
        self._model = self._ask("start_tuning", "building the model", train_first=participant.cell.fresh)
        self._tree = Tree(self._model["layers"], self._model["macs"])
        count = self._model["batches"]
        self._seen = list(range(max(1, min(SEARCHED_BATCHES, count // 2))))
        self._unseen = list(range(len(self._seen), count))
        self._errors: dict[Kept, float | None] = {}

    def run(self) -> Record:
        while True:
            self._errors = {EVERYTHING: 0.0}
            search = Search(self._tree, self._evaluate)
            search.for_coverage()
            accurate = search.kept
            search.for_headroom()
            if self._options["objective"] == "speed":
                search.for_speed(self._race)
            kept = self._tree.in_order(search.kept)
            checked = self._ask(
                "tuning", "being validated", what="evaluate", kept=kept, batches=self._unseen or self._seen
            )
            failed = [
                index
                for index, error in zip(self._unseen, checked["errors"], strict=False)
                if not self._within(error)
            ]
            if not failed or len(self._unseen) < 2 or self._spent >= self._options["evaluations"]:
                break
            self._participant.progress.say("That fails on an unseen batch, which now joins the search.")
            self._unseen.remove(failed[0])
            self._seen.append(failed[0])
        return self._ask("tuning", "being validated", what="coverage", kept=kept) | {
            **{name: self._model[name] for name in ("batch_size", "input_shape", "settings")},
            "kept_fp32": kept,
            "needed_fp32": self._tree.in_order(accurate),
            "needed_share": self._tree.coverage(accurate),
            "kept_shares": [1 - self._tree.coverage(frozenset([name])) for name in kept],
            "plain_error": self._errors.get(frozenset()),
            "search_error": self._errors[search.kept],
            "validation_error": _worst(checked["errors"]) if self._unseen else None,
            "search_batches": len(self._seen),
            "validation_batches": len(self._unseen),
            "evaluations": self._spent,
            "out_of_budget": self._out_of_budget,
            "headroom": checked["headroom"],
            "headroom_layer": checked["headroom_layer"],
        }

    def _ask(self, name: str, stage: str, **arguments: Any) -> Record:
        reply = self._participant.ask(name, stage, **arguments)
        if not self._participant.worker:
            raise WorkerGone
        return reply

    def _within(self, error: float | None) -> bool:
        return error is not None and error <= self._options["tolerance"]

    def _spend(self, reserved: int) -> None:
        if self._spent + reserved >= self._options["evaluations"]:
            self._out_of_budget = True
            raise OutOfBudget
        self._spent += 1

    def _note(self, kept: Kept, outcome: str, **fields: Any) -> None:
        coverage = self._tree.coverage(kept)
        record = {"number": self._spent, "kept": self._tree.in_order(kept), "coverage": coverage}
        self._participant.write("evaluation", record | fields)
        what = "all in fp32" if kept == EVERYTHING else f"{counted(len(kept), 'layer')} in fp32"
        self._participant.progress.say(
            f"{self._spent} of at most {self._options['evaluations']}: {what}, {coverage:.0%} in low "
            f"precision: {outcome}"
        )

    def _evaluate(self, kept: Kept) -> Verdict:
        self._spend(reserved=self._options["objective"] == "speed")  # for the race against all of fp32
        reply = self._ask("tuning", "being evaluated", what="evaluate", kept=sorted(kept), batches=self._seen)
        error = self._errors[kept] = _worst(reply["errors"])
        self._note(
            kept,
            "NaN or infinity" if error is None else f"error {error:.2g}",
            error=error,
            passes=self._within(error),
        )
        # An overflow scores 1, and is suspicious under any tolerance.
        scale = min(self._options["tolerance"], 1)
        tight = (reply["headroom"] or LEAST_HEADROOM) < LEAST_HEADROOM
        suspicion = {name: score / scale for name, score in reply["suspicion"].items()}
        return Verdict(self._within(error), suspicion, reply["headroom_layer"] if tight else None)

    def _race(self, kept: Kept, other: Kept) -> float:
        if other == EVERYTHING:
            self._spent += 1
        else:
            self._spend(reserved=1)
        reply = self._ask(
            "tuning", "being timed", what="race", kept=sorted(kept), other=sorted(other), seconds=RACE_SECONDS
        )
        self._note(other, f"{reply['gain']:.2f}x the speed of the best so far", gain=reply["gain"])
        return float(reply["gain"])


def _worst(errors: list[float | None]) -> float | None:
    return None if None in errors else max(filter(None, errors), default=0.0)
