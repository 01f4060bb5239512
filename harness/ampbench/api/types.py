"""The types of the Python functions' arguments."""

import os
from collections.abc import Mapping, Sequence

Names = str | Sequence[str]
PathLike = str | os.PathLike[str]
Interpreters = Mapping[str, PathLike | Sequence[PathLike]] | Names
