"""Moves a finished job's results into the run folder. Stopped half-way, it can be done again."""

import itertools
import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from ampbench.plan.cell import Cell
from ampbench.protocols.device import Device
from ampbench.runner.cluster.job import NODES, RUN
from ampbench.store.folder import GRAPHS, JOBS, LOGS, write_whole
from ampbench.store.manifest import Environment, Manifest, read_manifest, write_manifest
from ampbench.store.records import RECORDS

REPLACED = "replaced-records"


def gather(manifest: Manifest, folder: Path, job: Path) -> tuple[Manifest, list[str]]:
    """Gives the new manifest, and the job's nodes by name and number."""
    part, plan = read_manifest(job / RUN), manifest.plan
    comparison_id = part.plan.cells[0].comparison_id
    nodes = json.loads((job / NODES).read_text())
    working = {name: found for name, found in manifest.environments.items() if not found.failure}
    nodes[0]["machine"] |= _other_builds(part.environments, working)
    known = _known_nodes(folder, manifest)
    known += [node for node in nodes if node not in known]
    numbers = [known.index(node) + 1 for node in nodes]

    devices, renamed = dict(plan.devices), {}
    for name, device in part.plan.devices.items():
        renamed[name] = _name_for(device, numbers[int(name.rpartition(" ")[2])], devices)
        devices[renamed[name]] = device

    def placed(cell: Cell) -> Cell:
        members = [renamed[name] for name in cell.devices]
        return replace(cell, device=renamed[cell.device], devices=members, nodes=numbers)

    cells = [
        placed(part.plan.cell[cell.cell_id]) if cell.comparison_id == comparison_id else cell
        for cell in plan.cells
    ]
    used = {name for cell in cells for name in (cell.device, *cell.devices)}
    links = [
        replace(link, source=renamed.get(link.source or ""), target=renamed.get(link.target or ""))
        for link in part.links
    ]
    measured = {(link.source, link.target) for link in manifest.links}
    manifest = replace(
        manifest,
        plan=replace(
            plan,
            cells=tuple(cells),
            devices={name: device for name, device in devices.items() if name in used},
            more_rounds=plan.more_rounds | part.plan.more_rounds,
        ),
        environments=manifest.environments | part.environments | working,
        links=manifest.links + [link for link in links if (link.source, link.target) not in measured],
        nodes=[node["machine"] for node in known],
        lost_jobs={name: reason for name, reason in manifest.lost_jobs.items() if name != comparison_id},
    )
    write_whole(folder / JOBS / NODES, json.dumps(known, indent=1).encode())
    write_manifest(folder, manifest)
    _move_files(job / RUN, folder, comparison_id)
    return manifest, [f"{node['name']} (node {number})" for node, number in zip(nodes, numbers, strict=True)]


def _known_nodes(folder: Path, manifest: Manifest) -> list[dict[str, Any]]:
    """Their names stay out of run.json, since reports are made from that."""
    if (folder / JOBS / NODES).is_file():
        return list(json.loads((folder / JOBS / NODES).read_text()))
    return [{"name": None, "machine": machine} for machine in manifest.nodes]


def _other_builds(found: dict[str, Environment], recorded: dict[str, Environment]) -> dict[str, str]:
    return {
        f"{name}'s {fact}": value
        for name in found.keys() & recorded.keys()
        for fact, value in found[name].build.items()
        if recorded[name].build.get(fact) != value
    }


def _name_for(device: Device, node: int, known: dict[str, Device]) -> str:
    """Slurm calls whichever card it gives a job cuda:0."""
    first = f"{device.id} of node {node}"
    names = itertools.chain([first], (f"{first} (card {number})" for number in itertools.count(2)))
    return next(name for name in names if known.get(name, device) == device)


def _move_files(run: Path, folder: Path, comparison_id: str) -> None:
    for log in (run / LOGS).iterdir():
        with (folder / LOGS / log.name).open("ab") as kept:  # every job has a probe's log of the same name
            kept.write(log.read_bytes())
        log.unlink()
    for graph in run.glob(f"{GRAPHS}/*"):
        shutil.rmtree(folder / GRAPHS / graph.name, ignore_errors=True)  # an earlier job's
        (folder / GRAPHS).mkdir(exist_ok=True)
        graph.rename(folder / GRAPHS / graph.name)
    if (run / RECORDS / comparison_id).is_dir():
        (folder / RECORDS).mkdir(exist_ok=True)
        if (folder / RECORDS / comparison_id).is_dir():  # a retry, whose node may not be the first job's
            (folder / RECORDS / comparison_id).rename(run.with_name(REPLACED))
        (run / RECORDS / comparison_id).rename(folder / RECORDS / comparison_id)
