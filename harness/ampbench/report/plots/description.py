"""Puts what a plot shows into words, for its alt text.

They are read from what was drawn, and so cannot differ.
"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Annotation

from ampbench.figures import significant

MOST_NAMED = 12


def describe(ax: Axes) -> str:
    unit = "; ".join(filter(None, (ax.get_ylabel(), ax.get_xlabel())))
    facts = _rows(ax) if ax.yaxis_inverted() else [*_series(ax), *(text.get_text() for text in ax.texts)]
    more = f"; and {len(facts) - MOST_NAMED} more" if len(facts) > MOST_NAMED else ""
    return " ".join(f"{'; '.join(facts[:MOST_NAMED])}{more}. The axes show {unit}.".split())


def _rows(ax: Axes) -> list[str]:
    """Of horizontal bars, each of which has its figure written beside it."""
    names, rows = [each.get_text() for each in ax.get_yticklabels()], np.array(ax.get_yticks())
    heights = (
        (text.xy[1] if isinstance(text, Annotation) else text.get_position()[1], text) for text in ax.texts
    )
    return [
        f"{names[np.abs(rows - y).argmin()]} {text.get_text()}"
        for y, text in sorted(heights, key=lambda each: each[0])
    ]


def _series(ax: Axes) -> list[str]:
    found = []
    for line in (line for line in ax.get_lines() if not str(line.get_label()).startswith("_")):
        values = np.asarray(line.get_ydata(), float)
        if len(values := values[np.isfinite(values)]) and line.get_linestyle() != "--":
            low, high = (
                f"{each:.2g}" if abs(each) < 0.01 else significant(each)
                for each in (values.min(), values.max())
            )
            found.append(
                f"{line.get_label()} is {low}"
                if low == high
                else f"{line.get_label()} ranges from {low} to {high}"
            )
        else:
            found.append(str(line.get_label()))
    return found
