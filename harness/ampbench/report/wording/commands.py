"""Commands that can be copied, for the same work as a cell's."""

import shlex

from ampbench.analysis.result import CellResult
from ampbench.plan.live_targets import PREFIX
from ampbench.protocols.speed_options import SPEED_OPTIONS
from ampbench.store.manifest import Manifest
from ampbench.text import assignments, without_home


def command_for(study: str, results: list[CellResult], manifest: Manifest, **changes: object) -> str:
    """For these cells of one comparison. `changes` are options by their Python names; None leaves one out."""
    cell, asked, plan = results[0].cell, manifest.request, manifest.plan
    is_varied = asked.get("suite") or cell.stage  # so that the request does not say what this cell had
    frameworks = list(dict.fromkeys(each.cell.framework for each in results))
    options: dict[str, object] = {
        "precision": ",".join(dict.fromkeys(each.cell.runs_as for each in results)),
        "framework": ",".join(frameworks) if frameworks != ["torch"] else None,
        "mode": cell.mode if cell.mode not in ("train", "solve") and not cell.is_script else None,
        "batch_size": cell.batch_size if asked.get("batch_size") or is_varied else None,
        "shape": assignments(cell.shape).replace(", ", ",") if asked.get("shape") or is_varied else None,
        **{name: value for name, value in cell.options.items() if name in SPEED_OPTIONS},
        **{
            name: asked.get(name)
            for name in ("new_tokens", "sparsity")
            if study in ("run", "check", "explain")
        },
        "data": plan.images and without_home(plan.images.folder),
        "recipe": asked.get("recipe") if study != "tune" else None,
        "ranks": cell.ranks // plan.nodes if cell.ranks > 1 and study in ("run", "explain") else None,
        "device": None if plan.no_accelerator or cell.device_id == "cuda:0" else cell.device_id,
        "as_": cell.autocast_rules if study in ("check", "tune") else None,
        "allow_writes": cell.arguments.get("allow_writes"),
    }
    options = {name: value for name, value in (options | changes).items() if value}
    if cell.workload.startswith(PREFIX):
        return f"ampbench.{study}(task, {', '.join(f'{name}={value!r}' for name, value in options.items())})"
    is_module = cell.is_script and not cell.workload.endswith(".py")
    words = ["ampbench", study, *(["--module"] if is_module else []), cell.workload]
    for name, value in options.items():
        flag = {"precision": "-p", "framework": "-f", "batch_size": "-b"}.get(
            name, f"--{name.strip('_').replace('_', '-')}"
        )
        words += [flag] if value is True else [flag, str(value)]
    own = cell.arguments.get("command_line") if cell.is_script else None
    return f"{shlex.join(words)} -- {own}" if own else shlex.join(words)
