"""A comparison's causes, gathered across its cells, and the sentence that concludes from them."""

from typing import NamedTuple

from ampbench.analysis.figures import duration, percent
from ampbench.analysis.frames import Row, is_amp
from ampbench.plan.cell import Plan
from ampbench.text import listed

EXPERIMENTS = {
    "drain_loader": "the loader alone",
    "loader_alone": "the loader alone",
    "cached": "cached batches",
    "peaks": "a large matmul and convolution",
    "profile": "the operators' times",
    "threads": "the thread count",
    "double_batch": "a doubled batch",
    "halve_batch": "a halved batch",
    "padding": "padded sizes",
    "memory": "the memory's split",
}


class Reason(NamedTuple):
    id: str
    confirmed: bool
    cells: list[str]
    evidence: list[str]  # a line a cell
    remedy: str


def reasons(rows: list[Row]) -> list[Reason]:
    """In the order of the AMP cells' own rankings. The baseline is left out of those that it shares."""
    grouped: dict[tuple[str, bool], list[tuple[int, Row, Row]]] = {}
    for row in sorted(rows, key=lambda row: not is_amp(row)):
        for rank, cause in enumerate(row["causes"] or []):
            group = grouped.setdefault((cause["id"], cause["confirmed"]), [])
            if is_amp(row) or not group:
                group.append((rank, row, cause))

    def order(key: tuple[str, bool]) -> tuple[bool, bool, float]:
        group = grouped[key]
        return not key[1], not is_amp(group[0][1]), sum(rank for rank, _, _ in group) / len(group)

    return [
        Reason(
            *key,
            [row["precision"] for _, row, _ in grouped[key]],
            [_line(row, cause) for _, row, cause in grouped[key]],
            grouped[key][0][2]["remedy"],
        )
        for key in sorted(grouped, key=order)
    ]


def conclusion(rows: list[Row], found: list[Reason], plan: Plan) -> str:
    if rows[0]["ranks"] > 1:
        return _on_ranks(rows, found, plan)
    if confirmed := [reason for reason in found if reason.confirmed]:
        return f"The main cause is {confirmed[0].id}, in {listed(confirmed[0].cells)}. {confirmed[0].remedy}"
    if not plan.experiments:
        return _suggestion(found, plan)
    ran = [row for row in rows if row["status"] == "ok"]
    if not ran:
        return ""
    lagging = [row["precision"] for row in ran if row["role"] == "candidate" and (row["speedup"] or 1) < 1.1]
    if found or untested(rows) or any(row.get("peak_flops") is None for row in ran):
        return "No cause was confirmed, but not every experiment could be made."
    if lagging:
        return f"No experiment found why {listed(lagging)} gained little. See where a step's time goes."
    return "Nothing is holding this back: no experiment found a cause."


def _suggestion(found: list[Reason], plan: Plan) -> str:
    if not found:
        return ""
    how = (
        "Wrap the model in a Task, and `ampbench explain`" if plan.study == "watch" else "`ampbench explain`"
    )
    return f"The figures suggest {listed((reason.id for reason in found), 'or')}. {how} will test that."


def _on_ranks(rows: list[Row], found: list[Reason], plan: Plan) -> str:
    """Only communication is tested among ranks, so it is never called the main cause."""
    bound = next((reason for reason in found if reason.confirmed), None)
    verdict = f"Communication limits {listed(bound.cells)}. {bound.remedy}" if bound else ""
    if not plan.experiments:
        hints = [each for each in found if not each.confirmed and not (bound and each.id == bound.id)]
        return f"{verdict} {_suggestion(hints, plan)}".strip()
    if all(row["status"] != "ok" for row in rows):
        return ""
    lost = any(row["status"] not in ("ok", "unsupported") for row in rows)
    if not bound and (lost or any(reason.id == "communication-bound" for reason in found)):
        verdict = "Whether communication is the limit is not settled."
    verdict = verdict or "Communication is not the limit."
    return f"{verdict} The other causes are tested in the run's single process."


def untested(rows: list[Row]) -> list[str]:
    by_reason: dict[str, dict[str, None]] = {}
    for row in rows:
        for name, reason in (row.get("experiment_failures") or {}).items():
            by_reason.setdefault(reason, {})[EXPERIMENTS.get(name, name)] = None
    return [f"Not tested: {listed(names)}. {reason}" for reason, names in by_reason.items()]


def _line(row: Row, cause: Row) -> str:
    cost = ""
    if cause["seconds"] and row["step_seconds"]:
        cost = (
            f" It costs {duration(cause['seconds'])} a step "
            f"({percent(min(cause['seconds'] / row['step_seconds'], 1))})."
        )
    expectation = f" Expect: {cause['expectation']}" if cause["expectation"] else ""
    return f"{row['precision']}: {cause['evidence']}{cost}{expectation}"
