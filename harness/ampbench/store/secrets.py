"""Masks the secrets in what a run folder holds. Earlier releases stored them as they were."""

import json
from pathlib import Path
from typing import Any

from ampbench.masking import masked, masked_value
from ampbench.store.folder import LOGS, MANIFEST, write_whole

# The fields that can hold the user's own text. A secret's value may equal a name elsewhere, such as an id.
FREE_TEXT = {
    *("command", "command_line", "commands", "script_args", "sbatch", "shape", "variables"),
    *("reason", "traceback", "failure", "failures", "trace_error", "lost_jobs"),
}
FIRST_MASKED_FORMAT = 5
LARGEST_LOG = 2**26  # bytes that are masked at once


def without_secrets(stored: Any) -> Any:
    """Masks run.json. Its command comes early, and makes its secrets known for what follows."""
    if isinstance(stored, dict):
        return {
            key: masked_value(key, value) if key in FREE_TEXT else without_secrets(value)
            for key, value in stored.items()
        }
    return list(map(without_secrets, stored)) if isinstance(stored, (list, tuple)) else stored


def masked_record(record: dict[str, Any]) -> dict[str, Any]:
    """Its free text is all at the top, and most records have none."""
    return record | {key: masked_value(key, record[key]) for key in FREE_TEXT if record.get(key)}


def remove_secrets(folder: Path) -> None:
    """Masks a folder of an earlier format, changing only the files that have any."""
    manifest = json.loads((folder / MANIFEST).read_bytes())
    if manifest["format_version"] >= FIRST_MASKED_FORMAT:
        return
    clean = without_secrets(manifest)
    for path in folder.glob("records/*/*.jsonl"):
        lines = path.read_bytes().split(b"\n")
        if (changed := list(map(_record_without_secrets, lines))) != lines:
            write_whole(path, b"\n".join(changed))
    for path in (folder / LOGS).glob("*"):
        _mask_log(path)
    if clean != manifest:  # last, since it tells which values are secrets
        write_whole(folder / MANIFEST, f"{json.dumps(clean, indent=1)}\n".encode())


def _record_without_secrets(line: bytes) -> bytes:
    try:
        record = json.loads(line)
    except ValueError:  # it was cut off, and is never read
        return line
    clean = masked_record(record)
    return line if clean == record else json.dumps(clean, separators=(",", ":")).encode()


def _mask_log(path: Path) -> None:
    """Works in pieces, since earlier releases set logs no limit."""
    how: dict[str, Any] = {"encoding": "utf-8", "errors": "surrogateescape", "newline": ""}

    def pieces() -> Any:
        with path.open(**how) as file:
            yield from iter(lambda: "".join(file.readlines(LARGEST_LOG)), "")

    if path.is_file() and any(masked(piece) != piece for piece in pieces()):
        with (draft := path.with_name(f".{path.name}")).open("w", **how) as file:
            file.writelines(map(masked, pieces()))
        draft.replace(path)
