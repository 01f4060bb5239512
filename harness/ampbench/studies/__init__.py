"""A study is a command that makes a run. Each folder here declares one, as STUDY, and is found by that."""

import importlib
import pkgutil
from functools import cache

from ampbench.studies.study import Study


@cache
def studies() -> dict[str, Study]:
    """Gives the studies by name."""
    folders = (module.name for module in pkgutil.iter_modules(__path__) if module.ispkg)
    found: list[Study] = [importlib.import_module(f"{__name__}.{name}").STUDY for name in folders]
    return {study.name: study for study in sorted(found, key=lambda study: study.position)}
