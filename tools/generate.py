"""Writes what is made from the option and study tables: the editors' stub, and the manual's table of options.

Usage: python tools/generate.py
"""

import inspect
import re
import textwrap
from pathlib import Path

from ampbench import api
from ampbench.options.option import OUT, RESUME, Option
from ampbench.studies import studies

ROOT = Path(__file__).parents[1]
STUB, REFERENCE = ROOT / "harness/ampbench/api/signatures.pyi", ROOT / "docs/reference/commands.md"
STUB_START = """\
# Written by tools/generate.py from the declared options. Do not edit.
# fmt: off
from collections.abc import Mapping, Sequence

from ampbench.api.stored import Interpreters, Names, PathLike, Run, Targets
from ampbench.protocols.workload import ShapeValue
"""
TABLE = re.compile(r"^\| Option \| Meaning .*?\n\n", re.M | re.S)


def stub() -> str:
    parts = [STUB_START]
    for name in studies():
        function = getattr(api, name)
        parameters = [
            str(entry).replace("'", "") for entry in inspect.signature(function).parameters.values()
        ]
        if not parameters[0].startswith("*"):
            parameters.insert(1, "*")
        unbroken = ", ".join(text.replace(" ", "\0") for text in parameters)
        arguments = textwrap.indent(textwrap.fill(unbroken, 105), "    ").replace("\0", " ")
        summary = textwrap.indent(textwrap.fill(f'"""{function.__doc__.splitlines()[0]}"""', 106), "    ")
        parts.append(f"def {name}(\n{arguments},\n) -> Run:\n{summary}\n")
    return "\n".join(parts)


def reference() -> str:
    """An option that differs from command to command is shown as the first of them has it."""
    takers: dict[str, list[tuple[str, Option]]] = {}
    for study in studies().values():
        for option in (option for option in (*study.options, OUT, RESUME) if not option.ignored):
            takers.setdefault(option.name, []).append((study.name, option))
    lines = ["| Option | Meaning |", "|---|---|"]
    for (first, option), *others in takers.values():
        flags = ", ".join(f"`{flag}`" for flag in (option.short, option.flag) if flag)
        default = f"Default: {option.described_default}." if option.described_default else ""
        meaning = " ".join(filter(None, ["" if others else f"For `{first}`.", option.help, default]))
        lines.append(f"| {f'[{flags}]({option.see})' if option.see else flags} | {meaning} |")
    return TABLE.sub(lambda _: "\n".join(lines) + "\n\n", REFERENCE.read_text())


if __name__ == "__main__":
    STUB.write_text(stub())
    REFERENCE.write_text(reference())
