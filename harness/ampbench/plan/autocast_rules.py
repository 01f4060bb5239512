"""Checks on a CPU under another device's autocast rules: with `--as`, and where there is no GPU."""

from dataclasses import replace

from ampbench import plugins
from ampbench.errors import UsageError
from ampbench.options import spelling
from ampbench.options.declared.devices import read_devices
from ampbench.options.kinds import Kind
from ampbench.options.option import Option
from ampbench.options.request import Request
from ampbench.plan.cell import Cell, Plan


def under_rules(plan: Plan, rules: str) -> Plan:
    return replace(plan, cells=tuple(_cell_under(cell, plan, rules) for cell in plan.cells))


def for_a_gpu(plan: Plan, request: Request) -> Plan:
    """Whoever checks on a CPU for want of a card will most likely train on one."""
    if not plan.no_accelerator or AS.name in request.given:
        return plan
    cells = (
        replace(cell, autocast_rules="cuda") if can_imitate(cell, plan, "cuda") else cell
        for cell in plan.cells
    )
    return replace(plan, cells=tuple(cells))


def can_imitate(cell: Cell, plan: Plan, rules: str) -> bool:
    """Compiled code would be the CPU's own."""
    return (
        plan.devices[cell.device].kind == "cpu"
        and rules in plugins.frameworks[cell.framework].imitates
        and cell.options.get("compile", "off") == "off"
    )


def _cell_under(cell: Cell, plan: Plan, rules: str) -> Cell:
    device, framework = plan.devices[cell.device], plugins.frameworks[cell.framework]
    if device.kind == rules:
        return cell
    if device.kind != "cpu":
        raise UsageError(f"--as {rules} is for a CPU, and this would run on {device.id}. Add --device cpu.")
    if can_imitate(cell, plan, rules):
        return replace(cell, autocast_rules=rules)
    if rules in framework.imitates:
        raise UsageError(f"--as {rules} cannot take --compile, since the compiled code would be the CPU's.")
    return cell.refused(f"ampbench has no --as {rules} for {framework.title}. Check it without --as.")


AS = Option(
    "as_",
    Kind(lambda flag, typed: spelling.choose(flag, read_devices(flag, typed), ("cpu", "cuda")), "cuda"),
    "On a CPU, follow CUDA's autocast rules, to get a GPU's verdict.",
    default_text="cuda if there is no GPU, unless --device cpu is given",
    see="../tasks/checking.md#getting-a-gpus-verdict-on-a-cpu", in_suites=False, adjust=under_rules,
)  # fmt: skip
