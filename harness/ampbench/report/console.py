"""Prints lines and tables so that users' text stays text."""

import sys
import textwrap
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from ampbench.text import printable

PIPED_WIDTH = 160
ABSENT = "-"


class Grid(NamedTuple):
    headings: list[str]
    lines: list[list[str]]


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


def make_console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr)
    return console if console.is_terminal else Console(stderr=stderr, width=PIPED_WIDTH)


def say(console: Console, text: str = "", style: str = "") -> None:
    """As Text, so that brackets in a name are not read as markup."""
    console.print(Text(printable(text), style=style), soft_wrap=True)


def say_indented(console: Console, start: str, text: str, style: str = "") -> None:
    """On a terminal, later lines stand under the first.

    Piped text is left whole, so that it can be searched.
    """
    width = console.width - len(start) if console.is_terminal else sys.maxsize
    lines = textwrap.wrap(printable(text), max(width, 20), break_long_words=False, break_on_hyphens=False)
    for number, line in enumerate(lines):
        console.print(Text.assemble(" " * len(start) if number else start, (line, style)), soft_wrap=True)


def print_grid(console: Console, grid: Grid, numbers: bool = True) -> None:
    table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(grid.headings):
        table.add_column(Text(heading), justify="right" if index and numbers else "left", overflow="fold")
    for line in grid.lines:
        table.add_row(*(Text(printable(value)) for value in line))
    console.print(table)
