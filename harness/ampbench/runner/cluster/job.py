"""What a job does on its nodes."""

import json
import os
import platform
import signal
from dataclasses import asdict, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ampbench.decoding import decode
from ampbench.devices.selection import devices_for_ranks, select_device
from ampbench.errors import UsageError
from ampbench.options.request import Request
from ampbench.plan.cell import Plan
from ampbench.plan.comparison import on_devices
from ampbench.protocols.device import Device
from ampbench.runner import environments, execution
from ampbench.runner.cells.node_workers import follow
from ampbench.runner.probe import describe_machine
from ampbench.runner.procedure import Procedure
from ampbench.runner.processes.launcher import launching
from ampbench.runner.processes.nodes import MEETING_SECONDS, JobNode, Message, meet
from ampbench.runner.progress import Progress
from ampbench.runner.resume_checks import check_same_files
from ampbench.store.folder import LOGS, write_whole
from ampbench.text import anonymous

RUN, NODES, FAILURE = "run", "nodes.json", "failure.txt"  # NODES is written last, and so marks a whole job


def run_job(planned: dict[str, Any], procedure: str, jobs: str) -> None:
    """This runs once on each node, with a plan that holds one comparison. `procedure` is "module:class"."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # submitit would ignore a cancellation
    os.environ[environments.OFFLINE] = "1"
    folder = Path(jobs, os.environ["SLURM_JOB_ID"])
    try:
        _take_part(decode(planned, Plan), procedure, folder)
    except (UsageError, OSError) as error:
        if not (folder / FAILURE).exists():  # other nodes fail in the first one's wake
            write_whole(folder / FAILURE, anonymous(str(error)).encode())
        raise


def _take_part(plan: Plan, procedure: str, folder: Path) -> None:
    check_same_files(plan)
    own, progress = _describe_node(plan), Progress(quiet=False)
    (folder / RUN / LOGS).mkdir(parents=True, exist_ok=True)
    number, address = int(os.environ["SLURM_PROCID"]), os.environ["SLURM_LAUNCH_NODE_IPADDR"]
    here = meet(folder / "meeting.json", number, plan.nodes, address)
    if here.number:
        here.links[0].send(own)
        with launching(decode(here.links[0].receive(MEETING_SECONDS), Plan), here) as launcher:
            follow(launcher, folder / RUN, progress)
    else:
        nodes = [own, *(link.receive(MEETING_SECONDS) for link in here.links)]
        _lead(plan, resolve_name(procedure)(Request({})), nodes, here, folder, progress)


def _describe_node(plan: Plan) -> Message:
    kind, ranks = plan.devices[plan.cells[0].device].kind, plan.cells[0].ranks // plan.nodes
    devices = devices_for_ranks(kind, ranks)[0] if ranks > 1 else [select_device(kind)[0]]
    name = os.environ.get("SLURMD_NODENAME") or platform.node()
    return {"name": name, "machine": describe_machine(), "devices": list(map(asdict, devices))}


def _lead(
    plan: Plan, procedure: Procedure, nodes: list[Message], here: JobNode, folder: Path, progress: Progress
) -> None:
    members = [
        (f"{device['id']} of node {number}", Device.from_json(device))
        for number, node in enumerate(nodes)
        for device in node.pop("devices")
    ]
    plan, names = (
        replace(plan, devices=dict(members), growing=bool(plan.within)),
        [name for name, _ in members],
    )
    plan = replace(plan, cells=tuple(on_devices(cell, names, plan) for cell in plan.cells))
    for link in here.links:
        link.send(asdict(plan))
    with procedure.prepared(plan) as plan:
        execution.start(execution.new_manifest(plan, "", {}), procedure, folder / RUN, progress, here)
    write_whole(folder / NODES, json.dumps(nodes).encode())
    for link in here.links:
        link.send({})
