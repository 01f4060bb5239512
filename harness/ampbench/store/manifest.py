"""run.json: what was planned, and on which machine."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ampbench.errors import UsageError
from ampbench.plan.cell import Plan
from ampbench.store.folder import MANIFEST, write_whole

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Environment:
    """One framework in one interpreter."""

    framework: str
    title: str
    build: dict[str, str]  # empty if the framework did not start
    packages: dict[str, str] = field(default_factory=dict)
    failure: dict[str, Any] | None = None


@dataclass(frozen=True)
class Manifest:
    ampbench_version: str
    started: str
    command: str
    request: dict[str, Any]
    plan: Plan
    machine: dict[str, str]
    environments: dict[str, Environment]


def write_manifest(folder: Path, manifest: Manifest) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **asdict(manifest)}, indent=1)
    write_whole(folder / MANIFEST, f"{text}\n".encode())


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise UsageError(f"{folder} is not a run folder: it has no {MANIFEST}.")
    try:
        stored = json.loads(path.read_bytes())
        version = stored.pop("format_version")
        if version <= FORMAT_VERSION:
            environments = {name: Environment(**each) for name, each in stored["environments"].items()}
            return Manifest(**stored | {"plan": Plan.from_json(stored["plan"]), "environments": environments})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} is damaged: {error!r}") from None
    raise UsageError(
        f"{folder} has format version {version}, and this ampbench reads up to {FORMAT_VERSION}. Upgrade it."
    )
