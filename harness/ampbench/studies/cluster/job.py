"""What a job does on its nodes."""

import json
import os
import platform
import signal
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ampbench.devices.selection import devices_for_ranks, select_device
from ampbench.errors import UsageError
from ampbench.plan.cell import Plan
from ampbench.plan.comparison import on_devices
from ampbench.plan.request import Request
from ampbench.protocols.device import Device
from ampbench.runner import crew, environments, execution
from ampbench.runner.launcher import launching
from ampbench.runner.peers import MEETING_SECONDS, Message, Seat, meet
from ampbench.runner.probe import describe_machine
from ampbench.runner.progress import Progress
from ampbench.runner.sameness import check_same_files
from ampbench.store.folder import LOGS, write_whole
from ampbench.studies.catalogue import prepared
from ampbench.text import anonymous

RUN, NODES, FAILURE = "run", "nodes.json", "failure.txt"  # NODES is written last, and so marks a whole job


def run_job(planned: dict[str, Any], jobs: str) -> None:
    """Called once on each node, with a plan that holds one comparison."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # submitit would ignore a cancellation
    os.environ[environments.OFFLINE] = "1"
    folder = Path(jobs, os.environ["SLURM_JOB_ID"])
    try:
        _take_part(Plan.from_json(planned), folder)
    except (UsageError, OSError) as error:
        if not (folder / FAILURE).exists():  # other nodes fail in the first one's wake
            write_whole(folder / FAILURE, anonymous(str(error)).encode())
        raise


def _take_part(plan: Plan, folder: Path) -> None:
    check_same_files(plan)
    own, progress = _describe_node(plan), Progress(quiet=False)
    (folder / RUN / LOGS).mkdir(parents=True, exist_ok=True)
    number, address = int(os.environ["SLURM_PROCID"]), os.environ["SLURM_LAUNCH_NODE_IPADDR"]
    seat = meet(folder / "meeting.json", number, plan.nodes, address)
    if seat.number:
        seat.peers[0].send(own)
        with launching(Plan.from_json(seat.peers[0].receive(MEETING_SECONDS)), seat) as launcher:
            crew.follow(launcher, folder / RUN, progress)
    else:
        _lead(plan, [own, *(peer.receive(MEETING_SECONDS) for peer in seat.peers)], seat, folder, progress)


def _describe_node(plan: Plan) -> Message:
    kind, ranks = plan.devices[plan.cells[0].device].kind, plan.cells[0].ranks // plan.nodes
    devices = devices_for_ranks(kind, ranks)[0] if ranks > 1 else [select_device(kind)[0]]
    name = os.environ.get("SLURMD_NODENAME") or platform.node()
    return {"name": name, "machine": describe_machine(), "devices": list(map(asdict, devices))}


def _lead(plan: Plan, nodes: list[Message], seat: Seat, folder: Path, progress: Progress) -> None:
    members = [
        (f"{device['id']} of node {number}", Device.from_json(device))
        for number, node in enumerate(nodes)
        for device in node.pop("devices")
    ]
    plan = replace(plan, devices=dict(members), growing=bool(plan.within))
    plan = replace(
        plan, cells=tuple(on_devices(cell, [name for name, _ in members], plan) for cell in plan.cells)
    )
    for peer in seat.peers:
        peer.send(asdict(plan))
    with prepared(plan, Request()) as procedure:
        execution.start(Request(), procedure, folder / RUN, progress, seat)
    write_whole(folder / NODES, json.dumps(nodes).encode())
    for peer in seat.peers:
        peer.send({})
