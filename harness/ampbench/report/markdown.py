"""Writes a report's blocks as Markdown, for a pull request or a chat."""

import re
from collections.abc import Iterable

from ampbench.report.console import GAP, Block, Grid, Heading, Item, Paragraph
from ampbench.text import shareable

# What could make a link, a mention, a tag, a formula or emphasis of a user's text.
MARKUP = re.compile(r"[\\`*\[\]<>|~$@#&]|(?<![^\W_])_|_(?![^\W_])")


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
