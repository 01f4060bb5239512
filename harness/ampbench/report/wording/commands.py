"""Commands that can be copied, for the same work as a cell's."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ampbench.analysis.result import CellResult
from ampbench.options.declared.devices import RANKS
from ampbench.options.option import Group, Option
from ampbench.options.request import Request
from ampbench.options.spelling import split
from ampbench.plan.cell import Cell
from ampbench.plan.live_targets import PREFIX
from ampbench.protocols.speed_options import SPEED_OPTIONS
from ampbench.store.manifest import Manifest
from ampbench.text import without_home

# A command times with its own defaults, and takes its speed options from the cells that it is for.
GROUPS_NOT_HANDED_ON = (Group.TIMING, Group.SPEED)
NAMES_A_DEVICE = re.compile(r"(device|accelerator)$")
FORBIDS_THE_GPU = re.compile(
    r"--((use|force)[-_])?cpu(=[Tt]rue)?|--(no|disable)[-_]?(cuda|gpu|accel)(=[Tt]rue)?"
)


@dataclass(frozen=True)
class Commands:
    """A command keeps each option that the run was given, as far as its study takes that option."""

    manifest: Manifest
    options_by_study: Mapping[str, Sequence[Option[Any]]]  # the positional argument first
    recipe: str | None = None  # the file that holds the cells' recipe, if the run itself wrote it
    mending: Mapping[str, str] = field(default_factory=dict)  # recipes' files, by their faulty cells' ids

    def for_cells(self, study: str, results: list[CellResult], **changes: object) -> str:
        """The cells are of one comparison. `changes` are options by Python name; None leaves one out."""
        cells, taken = [result.cell for result in results], self._taken_by(study)
        cell = cells[0]
        values = self._work(cells) | self._placement(cell, may_use_several=RANKS.name in taken)
        if any(result.second_audit.fault_under_cuda is False for result in results):
            values["device"] = cell.device_id  # only the CPU's own rules show its fault
        values |= changes
        values.setdefault("python", self._interpreters(cells, split(values["framework"] or "torch")))
        if not taken["precision"].kind.repeats:
            values["precision"] = cells[-1].runs_as
        for name, value in self._handed_on.items():
            values.setdefault(name, value)
        is_a_module = cell.target.runs_as_module
        values |= {"module": cell.workload, "targets": None} if is_a_module else {"targets": [cell.workload]}
        arguments = shlex.split(str(cell.arguments.get("command_line", "")))
        values["script_args"] = _for_a_gpu(arguments) if changes.get("device") == "cuda" else arguments
        return self._written(study, values)

    def for_a_script(self, study: str, script: str, arguments: list[str]) -> str:
        return self._written(study, {"targets": [script], "script_args": arguments})

    def for_the_whole_run(self, **changes: object) -> str:
        return self._written(self.manifest.plan.study, self.manifest.request | changes)

    @property
    def is_for_python(self) -> bool:
        """A Task from a notebook has no name that a shell's command could give."""
        return any(cell.workload.startswith(PREFIX) for cell in self.manifest.plan.cells)

    @property
    def recipe_file(self) -> str | None:
        """It is the one with which the cells ran."""
        return self.recipe or self.manifest.request.get("recipe")

    @property
    def repeat(self) -> str:
        return self.for_the_whole_run() if self.is_for_python else self.manifest.command

    def _taken_by(self, study: str) -> dict[str, Option[Any]]:
        return {option.name: option for option in self.options_by_study[study] if not option.ignored}

    @cached_property
    def _handed_on(self) -> dict[str, object]:
        held_back = {
            option.name
            for options in self.options_by_study.values()
            for option in options
            if not option.handed_on or option.group in GROUPS_NOT_HANDED_ON
        }
        return {name: value for name, value in self.manifest.request.items() if name not in held_back}

    def _work(self, cells: list[Cell]) -> dict[str, object]:
        cell, asked, images = cells[0], self.manifest.request, self.manifest.plan.images
        # The request then does not say what size this cell had. A script chooses its own.
        is_varied = (asked.get("suite") or cell.stage) and not cell.target.owns_loop
        has_its_own_mode = cell.target.owns_loop and not asked.get("mode")
        frameworks = ",".join(dict.fromkeys(cell.framework for cell in cells))
        return {
            "precision": ",".join(dict.fromkeys(cell.runs_as for cell in cells)),
            "framework": frameworks if frameworks != "torch" else None,
            "mode": cell.mode if cell.mode not in ("train", "solve") and not has_its_own_mode else None,
            "batch_size": cell.batch_size if asked.get("batch_size") or is_varied else None,
            "shape": cell.shape if asked.get("shape") or is_varied else None,
            **{name: value for name, value in cell.options.items() if name in SPEED_OPTIONS},
            "data": without_home(images.folder) if images else asked.get("data"),
            "recipe": self.recipe_file if any(cell.has_a_recipe for cell in cells) else None,
            "as_": asked.get("as_"),
        }

    def _placement(self, cell: Cell, may_use_several: bool) -> dict[str, object]:
        plan, asked = self.manifest.plan, self.manifest.request
        is_on_a_cluster, has_several = plan.launcher == "slurm", may_use_several and len(cell.devices) > 1
        device: str | None
        if is_on_a_cluster:
            device = cell.device_id.partition(":")[0]  # Slurm chooses which of that kind
        elif has_several and asked.get("device") not in (None, "auto", "cuda"):
            device = ",".join(dict.fromkeys(cell.devices))
        else:
            device = cell.device_id if cell.device_id != "cuda:0" else None
        return {
            "ranks": cell.ranks // plan.nodes if cell.ranks > 1 else None,
            "comm_precision": asked.get("comm_precision") if cell.ranks > 1 else None,
            "concurrent": cell.is_concurrent,
            "device": None if plan.no_accelerator else device,
            "launcher": plan.launcher if is_on_a_cluster else None,
            "nodes": plan.nodes if plan.nodes > 1 else None,
        }

    def _interpreters(self, cells: list[Cell], frameworks: list[str]) -> list[str]:
        """Lists those that the user named, for the baseline and for the frameworks that the command runs."""
        plan = self.manifest.plan
        kept = [plan.cell[cells[0].baseline_id], *(cell for cell in cells if cell.framework in frameworks)]
        used = {cell.environment for cell in kept}
        return [
            f"{python.framework}={python.path}"
            for name, python in plan.interpreters.items()
            if name in used and python.source == "named"
        ]

    def _written(self, study: str, values: Mapping[str, Any]) -> str:
        """The values are not read again, since a report may be made where their files do not exist."""
        taken = self._taken_by(study)
        given = {name: value for name, value in values.items() if name in taken and _is_set(value)}
        if not any(target.startswith(PREFIX) for target in given.get("targets", ())):
            return Request(taken, given).command(study)
        keywords = (f"{name}={value!r}" for name, value in given.items() if name != "targets")
        return f"ampbench.{study}({', '.join(['task', *keywords])})"


def _for_a_gpu(arguments: list[str]) -> list[str]:
    """A device that a script's arguments name becomes cuda, and any other demand for the CPU is dropped."""
    kept: list[str] = []
    for word in arguments:
        key, _, value = word.rpartition("=")
        follows_its_flag = not key and kept and kept[-1].startswith("-")
        if value.lower() == "cpu" and (key or follows_its_flag):
            if NAMES_A_DEVICE.search(key or kept[-1]):
                kept.append(f"{word.removesuffix(value)}cuda")
            elif follows_its_flag:
                kept.pop()
        elif not FORBIDS_THE_GPU.fullmatch(word):
            kept.append(word)
    return kept


def _is_set(value: object) -> bool:
    return bool(value) or type(value) is int  # 0 is a value, as in --workers 0
