"""report.md: the answer and the main tables, for a pull request or a chat."""

import re
from collections.abc import Iterable

from ampbench.report.console import Grid
from ampbench.report.view import View
from ampbench.report.wording.answer import Answer
from ampbench.text import anonymous, printable

# What could make a link, a mention, a tag, a formula or emphasis of a user's text.
MARKUP = re.compile(r"[\\`*\[\]<>|~$@#&]|(?<![^\W_])_|_(?![^\W_])")


def escaped(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", " ".join(printable(anonymous(text)).split()))


def table(grid: Grid, numbers: bool = True) -> str:
    lines = [
        map(escaped, grid.headings),
        ["---", *("--:" if numbers else "---" for _ in grid.headings[1:])],
        *(map(escaped, line) for line in grid.lines),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def document(parts: Iterable[str]) -> str:
    return "\n\n".join(parts) + "\n"


def render_markdown(view: View) -> str:
    parts = [f"**{escaped(sentence)}**" for sentence in view.overall()]
    for answer in view.answers:
        parts += [f"### {escaped(answer.subject)}", escaped(answer.setting), _lead(answer)]
        parts += map(table, view.tables(answer.results, everything=False))
    parts += [table(search.found, not search.has_long_text) for search in view.searches() if search.found]
    return document([*parts, *map(escaped, view.notices()), "Measured with:", _code(view.manifest.command)])


def _lead(answer: Answer) -> str:
    lines = [f"- **{heading}:** {escaped(step.text)}" for heading, step in answer.lead.lines]
    return "\n".join([*lines, "", _code(code)] if (code := answer.lead.next_step.code) else lines)


def _code(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([fence, *(printable(anonymous(line)) for line in text.splitlines()), fence])
