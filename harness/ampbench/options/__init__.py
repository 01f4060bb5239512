"""Every option is declared once. Flags, Python arguments, suite keys and the manual's table come from that.

Options that several studies share are in the files of `declared`, and a study's own are in its folder.
"""

import importlib
import pkgutil
from collections.abc import Iterable
from functools import cache
from typing import Any

from ampbench.options import declared
from ampbench.options.option import Group, Option


@cache
def shared_options() -> tuple[Option[Any], ...]:
    """Gives every option in `declared`, by group and then in the order in which it was written."""
    names = (f"{declared.__name__}.{module.name}" for module in pkgutil.iter_modules(declared.__path__))
    values = (value for name in names for value in vars(importlib.import_module(name)).values())
    found = dict.fromkeys(value for value in values if isinstance(value, Option))
    return tuple(option for group in Group for option in found if option.group is group)


def select(*wanted: Group | Option[Any], without: Iterable[Option[Any]] = ()) -> tuple[Option[Any], ...]:
    """Gives the options of these groups, and these options. A later option replaces one of the same name."""
    chosen: dict[str, Option[Any]] = {}
    for item in wanted:
        members = [item] if isinstance(item, Option) else [o for o in shared_options() if o.group is item]
        chosen |= {option.name: option for option in members}
    left_out = {option.name for option in without}
    return tuple(option for name, option in chosen.items() if name not in left_out)
