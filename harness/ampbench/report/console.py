"""The blocks that a report in text is made of, for a terminal or as Markdown. Users' text stays text."""

import re
import sys
import textwrap
from collections.abc import Iterable
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from ampbench.text import printable, shareable

PIPED_WIDTH = 160
TITLE_WIDTH = len("Numbers held: ")
ABSENT = "-"
# What could make a link, a mention, a tag, a formula or emphasis of a user's text.
MARKUP = re.compile(r"[\\`*\[\]<>|~$@#&]|(?<![^\W_])_|_(?![^\W_])")


class Paragraph(NamedTuple):
    text: str = ""
    style: str = ""


class Heading(NamedTuple):
    subject: str
    setting: str = ""


class Item(NamedTuple):
    """One entry of a list."""

    text: str
    code: str = ""
    style: str = ""
    title: str = ""
    marker: str = "- "  # blank if it carries on from the item before


class Grid(NamedTuple):
    headings: list[str]
    lines: list[list[str]]
    has_long_text: bool = False  # and so is not aligned as numbers are


class Table(NamedTuple):
    subject: str
    setting: str
    grid: Grid


class Search(NamedTuple):
    subject: str
    setting: str
    tried: Grid
    found: Grid | None = None
    by_precision: bool = False  # each line of `found` starts with a precision
    has_long_text: bool = False  # such as layers' names, which must wrap


Block = Paragraph | Heading | Item | Grid
GAP = Paragraph()  # only a terminal shows it


def make_console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr)
    return console if console.is_terminal else Console(stderr=stderr, width=PIPED_WIDTH)


def say(console: Console, text: str = "", style: str = "") -> None:
    """Prints it as Text, so that brackets in a name are not read as markup."""
    console.print(Text(printable(text), style=style), soft_wrap=True)


def print_blocks(console: Console, blocks: Iterable[Block]) -> None:
    for block in blocks:
        match block:
            case Paragraph(text, style):
                say(console, text, style)
            case Heading(subject, setting):
                say(console, f"\n{subject}", "bold")
                if setting:
                    say(console, setting, "dim")
            case Item():
                _print_item(console, block)
            case Grid():
                print_grid(console, block, numbers=not block.has_long_text)


def _print_item(console: Console, item: Item) -> None:
    """Piped text is left whole, so that it can be searched. So is code, so that it can be copied."""
    start = f"{item.title}:".ljust(TITLE_WIDTH) if item.title else item.marker
    indent = " " * len(start)
    width = max(console.width - len(start), 20) if console.is_terminal else sys.maxsize
    lines = textwrap.wrap(printable(item.text), width, break_long_words=False, break_on_hyphens=False)
    for number, line in enumerate(lines):
        console.print(Text.assemble(indent if number else start, (line, item.style)), soft_wrap=True)
    for line in item.code.splitlines():
        say(console, indent + line, "cyan")


def print_grid(console: Console, grid: Grid, numbers: bool = True) -> None:
    table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(grid.headings):
        table.add_column(Text(heading), justify="right" if index and numbers else "left", overflow="fold")
    for line in grid.lines:
        table.add_row(*(Text(printable(value)) for value in line))
    console.print(table)


def document(blocks: Iterable[Block]) -> str:
    text, in_a_list = "", False
    for block in (block for block in blocks if block != GAP):
        text += ("\n" if in_a_list and isinstance(block, Item) else "\n\n") + _written(block)
        in_a_list = isinstance(block, Item)
    return text.lstrip() + "\n"


def fenced(code: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return "\n".join([fence, *map(shareable, code.splitlines()), fence])


def _written(block: Block) -> str:
    match block:
        case Paragraph(text, style):
            return f"**{_escaped(text)}**" if style == "bold" else _escaped(text)
        case Heading(subject, setting):
            return f"### {_escaped(subject)}\n\n{_escaped(setting)}".rstrip()
        case Item(text, code, _, title, marker):
            line = marker + (f"**{title}:** " if title else "") + _escaped(text)
            return f"{line}\n\n{fenced(code)}" if code else line
        case Grid(headings, lines, has_long_text):
            head, *body = (map(_escaped, line) for line in (headings, *lines))
            rule = ["---", *["---" if has_long_text else "--:"] * (len(headings) - 1)]
            return "\n".join(f"| {' | '.join(line)} |" for line in (head, rule, *body))


def _escaped(text: str) -> str:
    """A backslash does not keep @name or #1 from mentioning someone or something. A word joiner does."""
    return re.sub(r"(?<=[@#])(?=\w)", "\u2060", MARKUP.sub(r"\\\g<0>", " ".join(shareable(text).split())))
