"""Puts what a plot shows into words, for its alt text. They are read from the drawing, so cannot differ."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.text import Annotation, Text

from ampbench.figures import significant

MOST_NAMED = 12


def describe(ax: Axes) -> str:
    if ax.yaxis_inverted():  # the plot has rows, each with its figure written on it
        names, rows = [text.get_text() for text in ax.get_yticklabels()], np.array(ax.get_yticks())
        texts = sorted(ax.texts, key=_height)
        facts = [f"{names[np.abs(rows - _height(text)).argmin()]} {text.get_text()}" for text in texts]
    else:
        lines = (line for line in ax.get_lines() if line.get_linestyle() != ":")  # dotted ones only guide
        named = (line for line in lines if not str(line.get_label()).startswith("_"))
        facts = [*map(_range, named), *(text.get_text() for text in ax.texts)]
    more = f"; and {len(facts) - MOST_NAMED} more" if len(facts) > MOST_NAMED else ""
    units = "; ".join(filter(None, (ax.get_ylabel(), ax.get_xlabel())))
    return " ".join(f"{'; '.join(facts[:MOST_NAMED])}{more}. The axes show {units}.".split())


def _height(text: Text) -> float:
    return text.xy[1] if isinstance(text, Annotation) else text.get_position()[1]


def _range(line: Line2D) -> str:
    name, values = str(line.get_label()), np.asarray(line.get_ydata(), float)
    if not len(values := values[np.isfinite(values)]) or line.get_linestyle() == "--":
        return name
    low, high = (f"{end:.2g}" if abs(end) < 0.01 else significant(end) for end in (min(values), max(values)))
    return f"{name} is {low}" if low == high else f"{name} ranges from {low} to {high}"
