"""What to do next, with a command or a snippet that can be copied."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ampbench.analysis.remedies import is_in_a_library, recipe_for
from ampbench.analysis.result import CellResult
from ampbench.messages.outcome import NO_CPU_KERNEL
from ampbench.messages.scripts import OWN
from ampbench.options.declared.timing import MAX_ROUNDS
from ampbench.plan.cell import Plan
from ampbench.protocols.precision import SCALED_FORMATS
from ampbench.protocols.recipe import PRECISIONS, RECIPE_ALONE, Recipe
from ampbench.protocols.speed_options import SPEED_OPTIONS
from ampbench.report.wording import findings, graphs, snippets, solving
from ampbench.report.wording.answer import Step
from ampbench.report.wording.causes.remedies import how_to_engage
from ampbench.report.wording.commands import Commands
from ampbench.report.wording.speed import SETTLING_WIDTH, STAY, UNSURE, USE, recommend
from ampbench.store.manifest import Manifest
from ampbench.text import listed

STEPS = 8  # that every check takes
WRONG_INT8 = "wrong-int8"  # what the step that mends it deals with


def after_timing(results: list[CellResult], commands: Commands) -> list[Step]:
    """What follows from the recommendation comes first, unless a fault is why there is none."""
    decision, best = recommend(results)
    repairs = [*after_failures(results, commands), *remedies(results, commands)]
    if any(result.readings.spilled_bytes for result in results):
        cell = results[0].cell
        half = None if cell.target.owns_loop else max(cell.batch_size // 2, 1)  # a script sets its own
        smaller = commands.for_cells("run", results, batch_size=half)
        return [
            Step("Memory spilled from the GPU, which distorts these speeds. Halve the batch:", smaller),
            *repairs,
        ]
    mendable = (result for result in results if _can_be_mended(result, commands))
    if best and decision != STAY and any(result.speedup.value > best.speedup.value for result in mendable):
        mending_first = sorted(repairs, key=lambda step: step.cause != WRONG_INT8)  # int8 would then be best
        return [*mending_first, adopting(best, commands)]
    if best and decision == USE:
        return [adopting(best, commands), *repairs, *_confirming(best, commands)]
    if best and decision == UNSURE:
        return [_settling(results, commands), *repairs, *_deploying(best, commands)]
    if repairs:
        return repairs
    return [_after_no_gain(results, best, commands) if best else with_more_precisions(results, commands)]


def adopting(result: CellResult, commands: Commands) -> Step:
    cell = result.cell
    if result.verdict.numerics == "inconclusive" and can_train_to_the_end(result, commands.manifest.plan):
        return comparing_trainings(result, commands)
    if result.verdict.numerics is None and cell.audited:
        return Step(
            f"Before you rely on {result.label}, check its numbers:", commands.for_cells("check", [result])
        )
    if cell.runs_as == OWN:
        return Step("Keep the script as it is.")
    kind = device_kind(result, commands.manifest)
    if step := graphs.loading(result, kind):
        return step
    if cell.script:  # no snippet could be known to fit its loop
        return launching(result, commands)
    if code := snippets.snippet(cell, kind, result.usage, commands.recipe_file):
        return Step(f"To use {result.label} in your own code:", code)
    return Step(
        "To repeat this measurement on another machine:", commands.for_cells("run", [result], device=None)
    )


def launching(result: CellResult, commands: Commands, **changes: object) -> Step:
    cell, script = result.cell, result.cell.script
    assert script
    if cell.format in SCALED_FORMATS:  # which `launch` does not take
        file = str(changes.get("recipe") or commands.recipe_file or "")
        code = snippets.snippet(cell, device_kind(result, commands.manifest), recipe_file=file)
        return Step(f"To use {cell.format}, edit the script's step like this:", code or "")
    has_a_launcher = (cell.ranks > 1 or script.needs_launcher) and not script.spawns_its_ranks
    command = commands.for_cells(
        "launch",
        [result],
        ranks=cell.ranks if has_a_launcher else None,
        replace_casts=script.needs_casts_replaced,
        allow_writes=None,  # there it would be for replays, and nobody has asked for that
        allow_network=None,
        **changes,
    )
    return Step(
        f"To run the script to its end in {cell.format}, as it was measured and with no edit:", command
    )


def timing(results: list[CellResult], commands: Commands, text: str) -> Iterator[Step]:
    """`text` may hold {names}. An emulated format can be timed only elsewhere."""
    for is_emulated in (False, True):
        if own := [one for one in results if commands.manifest.plan.emulates(one.cell) == is_emulated]:
            start = text.format(names=listed((result.label for result in own), "or"))
            if is_emulated:
                yield Step(f"{start}, on a GPU that has it:", commands.for_cells("run", own, device="cuda"))
            else:
                yield Step(f"{start}:", commands.for_cells("run", own))


def device_kind(result: CellResult, manifest: Manifest) -> str:
    binding = manifest.plan.devices[result.cell.device].binding(result.cell.framework)
    return result.cell.autocast_rules or (binding.name if binding else "cuda")


def can_train_to_the_end(result: CellResult, plan: Plan) -> bool:
    cell = result.cell
    has_data = cell.classifies_images or cell.builder in plan.file_digests
    return has_data and cell.mode == "train" and result.audit.real_steps.weights_moved is not False


def comparing_trainings(result: CellResult, commands: Commands) -> Step:
    text = f"A few steps cannot settle {result.label}'s accuracy, so compare whole trainings:"
    return Step(text, commands.for_cells("converge", [result]))


def with_more_precisions(results: list[CellResult], commands: Commands) -> Step:
    if results[0].cell.target.is_exported or results[0].cell.format == "int8":
        return Step("For a speed-up, give the model in fp32 and name the precisions with -p.")
    if emulated := [result for result in results if commands.manifest.plan.emulates(result.cell)]:
        return Step("To check the numbers in emulation:", commands.for_cells("check", emulated))
    if len(results) > 1:
        return Step("See which precisions this machine can run:", "ampbench list")
    return Step("To compare the usual precisions:", commands.for_cells("run", results, precision=None))


def after_failures(results: list[CellResult], commands: Commands) -> Iterator[Step]:
    faults = ((result, result.outcome.finding) for result in results)
    if limited := [result for result, finding in faults if finding and finding.id == NO_CPU_KERNEL]:
        if commands.manifest.plan.rounds or limited[0].cell.autocast_rules:
            study = commands.manifest.plan.study
            yield Step("Run it on a GPU:", commands.for_cells(study, limited, device="cuda", as_=None))
        else:
            as_on_a_card = commands.for_cells("check", limited, device=None, as_="cuda")
            yield Step("To check it as a GPU would run it:", as_on_a_card)
    lost = [
        result
        for result in results
        if result.outcome.status not in ("ok", "unsupported") and not result.findings
    ]
    if not lost:
        return
    first, study = lost[0], commands.manifest.plan.study
    if first.outcome.status == "oom" and first.cell.batch_size > 1 and not first.cell.target.owns_loop:
        smaller = commands.for_cells(study, results, batch_size=first.cell.batch_size // 2)
        yield Step(f"{first.label} ran out of memory, so halve the batch:", smaller)
    elif first.outcome.status == "timeout":
        longer = commands.for_cells(study, results, timeout=round(4 * commands.manifest.plan.timeout))
        yield Step(f"{first.label} timed out, so allow it longer:", longer)
    elif first.outcome.finding:
        yield Step("The fault is in this machine's set-up. To examine that:", "ampbench doctor")
    else:
        yield Step(
            f"Fix the error in {listed(result.label for result in lost)}, and run again:", commands.repeat
        )


def remedies(results: list[CellResult], commands: Commands) -> Iterator[Step]:
    """Cells with the same remedy share a step."""
    shared: dict[str, list[CellResult]] = {}
    for result in results[1:]:
        is_covered = result.did_not_engage and any(
            other.cell.framework != result.cell.framework and other.ran for other in results
        )
        if (text := _remedy(result)) and not is_covered:
            shared.setdefault(text, []).append(result)
    for text, faulty in shared.items():
        first, names = faulty[0], listed(result.label for result in faulty)
        worked = [trial.remedy for trial in first.trials if trial.worked]
        is_hopeless = any(trial.remedy.kind == "everything" for trial in first.trials)
        if recipe := recipe_for(first):
            how = _applying(first, recipe, commands)
            yield how._replace(text=f"To fix {names}: {text} {how.text}")
            yield _checking_the_recipe(first, commands)
        elif first.engagement.upcast_share and not first.has_wrong_numbers:
            on_a_card = commands.for_cells("run", faulty, device="cuda")
            yield Step(f"{text} Measure {names} on a GPU that has them:", on_a_card, "no-fast-path")
        elif first.cell.format == "int8" and not first.cell.is_pruned:
            yield _after_int8(first, text, commands)
        elif (
            not (worked or is_hopeless or _steps_to_see(first))
            and _can_be_tuned(first)
            and not first.did_not_engage
        ):
            search = commands.for_cells("tune", [first], objective="coverage")
            yield Step(f"To fix {names}: {text} Or search for the layers that need fp32:", search)
        elif first.cell.audited:
            again: dict[str, object] = {"steps": max(map(_steps_to_see, faulty)) or None}
            if worked and all(change.format for change in worked):
                again["precision"] = worked[0].format
            yield Step(
                f"To fix {names}: {text} Then check again:", commands.for_cells("check", faulty, **again)
            )
        else:
            yield Step(f"To fix {names}: {text}")


def _applying(result: CellResult, recipe: Recipe, commands: Commands) -> Step:
    cell, file = result.cell, commands.mending.get(result.cell.cell_id)
    if recipe.keeps_the_loss:  # which is out of the reach of ampbench.apply
        if cell.script:
            return launching(result, commands, recipe=file)
        mended = replace(cell, keep_fp32=recipe.keep_fp32, edits=recipe.edits)
        code = snippets.snippet(mended, device_kind(result, commands.manifest), result.usage, file)
        return Step("Take the loss outside autocast:", code or "")
    when = "you cast the model" if recipe.edits.buffers else "the model's first call"
    needs_no_edit = not recipe.edits or any(is_in_a_library(trial.remedy) for trial in result.trials)
    start = "Add" if needs_no_edit else "In place of that edit, you can add"
    cost = ". It slows every operator a little" if recipe.edits.lines else ""
    code = snippets.with_imports(snippets.applying(cell, recipe, file))
    return Step(f"{start} this before {when}{cost}:", code)


def _checking_the_recipe(result: CellResult, commands: Commands) -> Step:
    file = commands.mending.get(result.cell.cell_id)
    again = partial(commands.for_cells, "check", [result], steps=_steps_to_see(result) or None)
    if not file or result.cell.runs_as not in PRECISIONS:
        return Step(f"With those lines in your code, check {result.label} again:", again())
    return Step("To check the mended model, with no edit:", again(precision=RECIPE_ALONE, recipe=file))


def _steps_to_see(result: CellResult) -> int:
    """Gives the --steps with which `check` reaches a late fault, or 0 if it would anyway."""
    seen = [finding.facts.get("forecast") or finding.where.step or 0 for finding in result.findings]
    if (timing := result.timing).finite is False:
        seen.append((timing.warmup_steps or 0) + (timing.steps or 0))
    return 2 * step if (step := max(seen, default=0)) > STEPS else 0


def _can_be_mended(result: CellResult, commands: Commands) -> bool:
    """Whether it is int8 with wrong numbers, of the kind that `tune` searches."""
    cell = result.cell
    is_int8 = cell.format == "int8" and cell.role == "candidate" and not cell.is_pruned
    is_on_a_cpu = commands.manifest.plan.devices[cell.device].kind == "cpu"
    return is_int8 and is_on_a_cpu and cell.mode == "infer" and result.verdict.is_wrong


def _after_int8(result: CellResult, remedy: str, commands: Commands) -> Step:
    if _can_be_mended(result, commands):
        text = "To mend int8, search ONNX Runtime's settings and the layers to keep in fp32:"
        return Step(text, commands.for_cells("tune", [result], framework="onnxruntime"), WRONG_INT8)
    if result.verdict.is_wrong:
        return Step(f"{remedy} To try 16 bits:", commands.for_cells("run", [result], precision="fp16-pure"))
    return Step(remedy, commands.for_cells("run", [result], framework="onnxruntime"))


def _can_be_tuned(result: CellResult) -> bool:
    cell = result.cell
    is_autocast = cell.runs_as in ("fp16", "bf16", *SCALED_FORMATS) and not cell.is_for_serving
    return cell.framework == "torch" and is_autocast and cell.audited


def _remedy(result: CellResult) -> str | None:
    cell = result.cell
    if faults := [finding for finding in result.findings if finding.is_fault]:
        return findings.remedy(faults[0], result)
    if result.verdict.reasons and result.verdict.reasons[0].kind == "not-finite/timed":
        return (
            "Find the step and the operator at which that began, by watching for as many steps as were timed."
        )
    if result.verdict.is_wrong:
        if cell.is_pruned or cell.format == "int8":
            return findings.FINE_TUNE if cell.is_pruned else findings.LEAVE_INT8
        usual = (
            "Keep the layer that is named above in fp32."
            if result.verdict.first_bad_layer
            else "Use a more precise format."
        )
        return findings.on_trials(result) or usual
    if not result.did_not_engage or cell.role != "candidate":
        return None
    if result.engagement.upcast_share:
        return "XLA has no kernels for the format on this device."
    if cell.is_for_serving:
        is_torchao = (cell.framework, cell.format) == ("torch", "int8")
        limits = "torchao quantises only linear layers, and on a GPU only calls with more than 16 rows."
        return f"{limits} An engine quantises convolutions too:" if is_torchao else None
    return how_to_engage(result)


def _deploying(result: CellResult, commands: Commands) -> Iterator[Step]:
    return filter(None, [graphs.loading(result, device_kind(result, commands.manifest))])


def _confirming(best: CellResult, commands: Commands) -> Iterator[Step]:
    if best.causes and not any(cause.confirmed for cause in best.causes):
        yield Step(f"To find out what holds {best.label} back:", commands.for_cells("explain", [best]))


def _settling(results: list[CellResult], commands: Commands) -> Step:
    timed = [result for result in results[1:] if result.ran and result.cell.role != "control"]
    if any(_work(result) != _work(results[0]) for result in timed):
        # No flags give each precision a batch size or speed options of its own, so the search is repeated.
        rounds = min(3 * max(result.timing.rounds or 1 for result in timed), MAX_ROUNDS)
        return Step("To settle it, run again with more rounds:", commands.for_the_whole_run(rounds=rounds))
    budget = round(3 * commands.manifest.plan.budget) if commands.manifest.plan.within else None
    command = commands.for_cells("run", timed, within=SETTLING_WIDTH, budget=budget)
    return Step("To settle it, add rounds until the interval is narrow:", command)


def _work(result: CellResult) -> tuple[object, ...]:
    return result.cell.batch_size, *(result.cell.options.get(name) for name in SPEED_OPTIONS)


def _after_no_gain(results: list[CellResult], best: CellResult, commands: Commands) -> Step:
    cell, device = best.cell, commands.manifest.plan.devices[best.cell.device]
    if not device.accelerator and cell.format in device.caveats and cell.ranks == 1:
        on_a_card = commands.for_cells("run", [best], precision=None, device="cuda")
        return Step(
            f"This CPU has no {cell.format} instructions, and only emulates the format. Measure on a GPU:",
            on_a_card,
            "no-fast-path",
        )
    if cell.mode == "solve":
        return solving.after_no_gain(results, best, commands)
    if cell.is_for_serving:
        engines = commands.for_cells(
            "run", [best], framework="onnxruntime", precision=None, mode="infer", new_tokens=None
        )
        return (
            Step("An inference engine may do better:", engines)
            if cell.framework == "torch"
            else Step(f"Keep {results[0].label}.")
        )
    return Step(f"To find out why {best.label} is no faster:", commands.for_cells("explain", [best]))
