"""run.json: what was planned, and on which machine."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ampbench.decoding import decode
from ampbench.errors import UsageError
from ampbench.messages.outcome import Outcome
from ampbench.plan.cell import Cell, Plan
from ampbench.store.folder import MANIFEST, write_whole
from ampbench.store.secrets import without_secrets
from ampbench.store.upgrade import upgraded_manifest

FORMAT_VERSION = 5


@dataclass(frozen=True)
class Environment:
    """One framework in one interpreter."""

    framework: str
    title: str
    build: dict[str, str]  # empty if the framework did not start
    packages: dict[str, str] = field(default_factory=dict)
    failure: Outcome | None = None


@dataclass(frozen=True)
class Link:
    """Copies from one device to another, or within one. None is the host."""

    source: str | None
    target: str | None
    framework: str
    bytes_per_second: list[float]  # of each timed batch of copies
    failure: str | None = None


@dataclass(frozen=True)
class Manifest:
    ampbench_version: str
    started: str
    command: str
    request: dict[str, Any]
    plan: Plan
    machine: dict[str, str]  # empty on a cluster
    environments: dict[str, Environment]
    links: list[Link] = field(default_factory=list)
    nodes: list[dict[str, str]] = field(default_factory=list)  # a cluster's machines, from node 1 on
    lost_jobs: dict[str, str] = field(default_factory=dict)  # by comparison, why it has no results

    def machine_of(self, cell: Cell) -> dict[str, str]:
        return self.nodes[cell.nodes[0] - 1] if cell.nodes else self.machine


def write_manifest(folder: Path, manifest: Manifest) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **without_secrets(asdict(manifest))}, indent=1)
    path, content = folder / MANIFEST, f"{text}\n".encode()
    if not path.is_file() or path.read_bytes() != content:
        write_whole(path, content)


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise UsageError(f"{folder} is not a run folder: it has no {MANIFEST}.")
    try:
        stored = without_secrets(json.loads(path.read_bytes()))
        version = stored.pop("format_version")
        if version <= FORMAT_VERSION:
            return decode(upgraded_manifest(stored), Manifest)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} is damaged: {error!r}") from None
    raise UsageError(
        f"{folder} has format version {version}, and this ampbench reads up to {FORMAT_VERSION}. Upgrade it."
    )
