"""What ran, in which framework, at which size and where."""

from ampbench.analysis.result import CellResult
from ampbench.plan.cell import Plan
from ampbench.protocols.speed_options import SPEED_OPTIONS
from ampbench.store.manifest import Manifest
from ampbench.text import assignments, counted, listed

ACTIVITIES = {"train": "training", "infer": "inference", "solve": "solving", "generate": "generation"}


def joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def activity(result: CellResult) -> str:
    return f"{result.cell.workload} {ACTIVITIES.get(result.cell.mode, result.cell.mode)}"


def framework_title(result: CellResult, manifest: Manifest, with_version: bool = True) -> str:
    name = result.cell.environment
    if not (environment := manifest.environments.get(name)):
        return name
    title = f"{environment.title} {environment.build.get('version', '') if with_version else ''}".strip()
    return title if name == result.cell.framework else f"{title} [{name}]"


def speed_options(result: CellResult) -> str:
    return assignments({name: value for name, value in result.cell.options.items() if name in SPEED_OPTIONS})


def size(results: list[CellResult], plan: Plan) -> list[str]:
    ran = [result for result in results if result.ran] or results[:1]
    first, cell = ran[0], ran[0].cell
    parts = [f"batch {first.batch_size} a rank" if cell.ranks > 1 else f"batch {first.batch_size}"]
    is_unknown = cell.target.shows_its_steps and not (first.ran and first.batch_size)
    if len({result.cell.batch_size for result in ran}) > 1 and not cell.is_supporting:
        parts = ["batch " + listed(f"{result.batch_size} in {result.label}" for result in ran)]
    elif is_unknown or (cell.mode == "solve" and cell.batch_size == 1):
        parts = []
    if first.shape:
        parts.append(first.shape if "=" in first.shape else f"input {first.shape}")
    if "new_tokens" in cell.options:
        parts.append(counted(int(cell.options["new_tokens"]), "new token"))
    if plan.images:
        loader = {name: cell.options[name] for name in ("workers", "prefetch")}
        parts += [counted(plan.images.images, "real image"), assignments(loader)]
    return parts


def place(results: list[CellResult], plan: Plan) -> str:
    result = next((result for result in results if result.ran), results[0])
    nodes, device, text = result.cell.nodes, plan.devices[result.cell.device], result.location.hardware
    if not device.accelerator and (nodes or plan.launcher == "local"):
        text = f"the CPUs ({text})" if len(nodes) > 1 else f"the CPU ({device.name})"
    return f"{text} of {'nodes' if len(nodes) > 1 else 'node'} {listed(map(str, nodes))}" if nodes else text
