"""What a search for fp32 layers found, and whether it may be relied on."""

from ampbench.analysis import figures
from ampbench.analysis.frames import Row, records
from ampbench.protocols.recipe import LEAST_HEADROOM, VERSION, WHOLE_MODEL
from ampbench.store.tables import StoredRun
from ampbench.text import counted, listed

FOUND = (
    "kept_fp32", "kept_shares", "needed_fp32", "low_precision_share", "plain_error", "search_error",
    "validation_error", "headroom", "headroom_layer", "out_of_budget",
)  # fmt: skip
COUNTS = ("evaluations", "search_batches", "validation_batches")
USABLE = ("recipe", "plain-amp", "fp32-is-faster")
LAYERS_NAMED = 8


def result(run: StoredRun) -> Row:
    cell, options = run.manifest.plan.cells[0], run.manifest.plan.study_options
    worker = next(iter(records(run.workers[run.workers["cell_id"] == cell.cell_id])), {})
    found = {name: getattr(cell, name) for name in ("workload", "mode", "precision")}
    found |= {name: options[name] for name in ("objective", "tolerance")}
    found["autocast_rules"] = cell.autocast_rules or run.manifest.plan.devices[cell.device].kind
    found |= {name: worker.get(name) for name in FOUND} | {name: int(worker.get(name, 0)) for name in COUNTS}
    found["error"] = found["validation_error" if found["validation_batches"] else "search_error"]
    if worker.get("status") != "ok":
        reason = cell.unsupported or worker.get("reason") or "The search has not finished."
        return found | {"outcome": "failed", "verdict": f"Nothing was found. {reason}"}
    found["outcome"] = _outcome(found, worker["needed_share"])
    return found | {"verdict": _verdict(found)}


def recipe(found: Row) -> Row | None:
    if found["outcome"] not in USABLE:
        return None
    about = {name: found[name] for name in ("workload", "mode", "objective", "tolerance", "autocast_rules")}
    about |= {name: float(f"{found[name]:.3g}") for name in ("error", "low_precision_share")}
    return {
        "recipe_version": VERSION,
        "precision": found["precision"],
        "keep_fp32": found["kept_fp32"],
        "found_for": about,
    }


def cautions(found: Row) -> list[str]:
    notes = []
    if found["outcome"] == "failed":
        return []
    if not found["validation_batches"]:
        notes.append(
            "The task gives only one batch, so nothing was validated on unseen inputs. Give it more."
        )
    if spare := [name for name in found["kept_fp32"] if name not in (*found["needed_fp32"], WHOLE_MODEL)]:
        purpose = "headroom" if found["objective"] == "coverage" else "speed or headroom"
        notes.append(f"Kept for {purpose}, and not for the error: {listed(spare[:LAYERS_NAMED])}.")
    if found["out_of_budget"]:
        notes.append("The evaluations ran out, so a better choice may exist. Raise --evaluations.")
    if found["headroom"] and found["headroom"] < 1e9:
        notes.append(
            f"Headroom is {figures.significant(found['headroom'], 2)}x, at {found['headroom_layer']}."
            + " Slightly larger inputs would overflow there." * (found["headroom"] < LEAST_HEADROOM)
        )
    return notes


def _outcome(found: Row, needed_share: float) -> str:
    if found["error"] is None or found["error"] > found["tolerance"]:
        return "not-validated"
    if found["needed_fp32"] == [WHOLE_MODEL] or not needed_share:
        return "out-of-budget" if found["out_of_budget"] else "impossible"
    if found["kept_fp32"] == [WHOLE_MODEL]:
        return "fp32-is-faster"
    return "recipe" if found["kept_fp32"] else "plain-amp"


def _verdict(found: Row) -> str:
    name, limit, outcome = found["precision"], f"{found['tolerance']:g}", found["outcome"]
    plain = f"Plain {name} gives {_error(found['plain_error'])}."
    errors = f"{_error(found['search_error'])} on the search's {_batches(found['search_batches'])}"
    if found["validation_batches"]:
        errors += (
            f", and {_error(found['validation_error'])} on {_batches(found['validation_batches'])} "
            "that it never saw"
        )
    if outcome in ("impossible", "out-of-budget"):
        remedy = "Loosen --tolerance, or stay in fp32." if outcome == "impossible" else "Raise --evaluations."
        return f"No choice that was tried meets {limit} with any arithmetic in {name}. {plain} {remedy}"
    if outcome == "not-validated":
        return (
            f"What was found does not hold to {limit}: it gives {errors}. Give more batches, or more "
            "--evaluations."
        )
    if outcome == "fp32-is-faster":
        return (
            f"All-fp32 wins on this device: no mix within {limit} is faster. For another device, use "
            "--objective coverage."
        )
    if outcome == "plain-amp":
        return f"Plain {name} meets {limit} with no layer kept in fp32: it gives {errors}."
    kept, more = found["kept_fp32"][:LAYERS_NAMED], len(found["kept_fp32"]) - LAYERS_NAMED
    return (
        f"Keep {listed([*kept, *[f'{more} more'] * (more > 0)])} in fp32. That leaves "
        f"{figures.percent(found['low_precision_share'])} of the arithmetic in {name}, with {errors}. {plain}"
    )


def _error(value: float | None) -> str:
    return "NaN or infinity" if value is None else f"an error of {value:.2g}"


def _batches(count: int) -> str:
    return counted(count, "batch").replace("batchs", "batches")
