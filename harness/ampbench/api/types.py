"""The types of the Python functions' arguments."""

import os
from collections.abc import Callable, Mapping, Sequence

from ampbench.protocols.task import Task

Names = str | Sequence[str]
Targets = Names | Task | Callable[..., Task]
PathLike = str | os.PathLike[str]
Interpreters = Mapping[str, PathLike | Sequence[PathLike]] | Names
