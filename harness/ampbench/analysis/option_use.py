"""From one profile of a step: how much of it each speed option can act on, and whether it did."""

import re
from collections.abc import Callable, Iterable

from ampbench.analysis.causes.account import HEAVY
from ampbench.analysis.result import OptionUse
from ampbench.messages.experiments import (
    BACKWARD,
    COMPILED_CODE,
    DATA,
    FORWARD,
    OPTIMIZER,
    TRANSFER,
    Experiment,
    ProfiledOperator,
)
from ampbench.plan.cell import Cell
from ampbench.protocols.speed_options import options_switched_on

OF_IMAGES = re.compile("conv|batch_norm|pool|upsample")
OF_ATTENTION = re.compile("attention|transformer_encoder_layer")
Test = Callable[[ProfiledOperator], object]


def is_on_images(operator: ProfiledOperator) -> bool:
    return bool(OF_IMAGES.search(operator.part_of or operator.name))


def is_unfused_attention(operator: ProfiledOperator) -> bool:
    """The plain kernel is made of batched matmuls."""
    return "bmm" in operator.name and bool(OF_ATTENTION.search(operator.part_of))


def _can_be_fused(operator: ProfiledOperator) -> bool:
    return operator.origin.phase in (FORWARD, BACKWARD) and operator.kind not in HEAVY


ACTS_ON: dict[str, Test] = {
    "layout": is_on_images,
    "fused_optimizer": lambda operator: operator.origin.phase == OPTIMIZER,
    "fused_attention": lambda operator: OF_ATTENTION.search(operator.part_of),
    "pinned": lambda operator: operator.origin.phase == DATA or operator.name == TRANSFER,
    "compile": _can_be_fused,
}
SHOWS_IN: dict[str, Test] = ACTS_ON | {
    "fused_optimizer": lambda operator: operator.name.startswith("_fused_"),
    "fused_attention": lambda operator: OF_ATTENTION.search(operator.name) and operator.kind in HEAVY,
    "pinned": lambda operator: operator.name == TRANSFER,
    "compile": lambda operator: COMPILED_CODE in (operator.name, operator.part_of),
}


def option_use(cell: Cell, experiments: Iterable[Experiment]) -> OptionUse:
    profiles = (made.operators for made in experiments if made.operators and made.operators[0].origin.phase)
    if not (operators := next(profiles, None)):
        return OptionUse()
    whole = sum(operator.seconds for operator in operators)

    def share(test: Test) -> float:
        return sum(operator.seconds for operator in operators if test(operator)) / whole

    asked = options_switched_on(cell.options)
    if "compile" in asked and any(map(SHOWS_IN["compile"], operators)):
        asked = []  # the compiler renames what the others would show in
    unfused = next(filter(is_unfused_attention, operators), None) if "fused_attention" in asked else None
    return OptionUse(
        idle_options=[
            name
            for name in asked
            if not any(map(SHOWS_IN[name], operators)) or (unfused and name == "fused_attention")
        ],
        shares={name: share(test) for name, test in ACTS_ON.items()},
        heavy_share=share(lambda operator: operator.kind in HEAVY),
        unfused_dtype=unfused.dtype if unfused else None,
    )
