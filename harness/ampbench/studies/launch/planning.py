"""A launch is a plan of one cell and no rounds. The script chooses its device, so that is only a guess."""

import os
from dataclasses import replace

from ampbench.errors import UsageError
from ampbench.messages.scripts import OWN
from ampbench.options import spelling
from ampbench.options.declared.work import ALLOW_WRITES, RECIPE, TARGETS
from ampbench.options.request import Request
from ampbench.options.scripts import MODULE
from ampbench.plan.cell import Plan
from ampbench.plan.planner import make_plan
from ampbench.protocols.precision import SCALED_FORMATS, STANDARD_PRECISIONS
from ampbench.protocols.recipe import Edits, Recipe, read_recipe
from ampbench.runner.procedure import Procedure
from ampbench.studies.launch import ONE_PRECISION, REPLACE_CASTS

PRECISIONS = (*(precision.name for precision in STANDARD_PRECISIONS), OWN)


class LaunchProcedure(Procedure):
    def plan(self) -> Plan:
        request, names = self.request, self.request[TARGETS] or ()
        if len(names) + bool(request[MODULE]) != 1 or not all(name.endswith(".py") for name in names):
            raise UsageError("launch takes one script, as in: ampbench launch train.py -p bf16 -- ARGUMENTS")
        recipe = read_recipe(path) if (path := request[RECIPE]) else None
        precision = _precision(request, recipe)
        if recipe and "master-weights" in recipe.edits.switches:
            raise UsageError(f"{path} asks for fp32 weights, so make the script's model in fp32.")
        is_as_written = precision == OWN
        # Its real run needs no protection, and its replays ask for that when they come.
        one_worker = request.changed(
            precision="fp32" if is_as_written else precision, recipe=None, ranks=None, allow_writes=True
        )
        plan = make_plan(one_worker)
        cell = plan.cells[-1]
        if cell.unsupported:
            raise UsageError(cell.unsupported)
        cell = replace(
            cell,
            cell_id=(name := f"{cell.comparison_id}-{precision}"),
            baseline_id=name,
            reference_id=None,
            role="candidate",
            precision=precision,
            runs_as=precision,
            keep_fp32=recipe.keep_fp32 if recipe else None,
            edits=recipe.edits if recipe else Edits(),
        )
        return replace(
            plan,
            cells=(cell,),
            rounds=0,
            audit=False,
            growing=True,  # until the script has ended and its incidents have been replayed
            allow_writes=bool(request[ALLOW_WRITES]),
            study_options={
                "torchrun_ranks": int(os.environ["WORLD_SIZE"]) if is_under_torchrun() else None,
            },
        )

    def repeatable(self, plan: Plan) -> Request:
        return self.request


def is_under_torchrun() -> bool:
    return {"TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE"} <= os.environ.keys()


def _precision(request: Request, recipe: Recipe | None) -> str:
    typed = request[ONE_PRECISION] or (recipe.precision if recipe else OWN,)
    if len(typed) > 1:
        raise UsageError("launch trains in one precision. To compare several, use ampbench run.")
    if spelling.canonical(typed[0]) in SCALED_FORMATS:
        raise UsageError(
            f"launch does not take {typed[0]}. In the script, call ampbench.apply(model, recipe) and use "
            "bf16 autocast; then launch it with no -p and no --recipe."
        )
    precision = spelling.choose("precision", typed[0], PRECISIONS)
    if recipe and precision not in (recipe.precision, OWN):
        raise UsageError(f"{request[RECIPE]} is a recipe for {recipe.precision}, and -p says {precision}.")
    if request[REPLACE_CASTS] and precision == OWN:
        raise UsageError(f"{REPLACE_CASTS.flag} needs a precision, such as -p bf16.")
    return precision
