"""An earlier name of `speed_options`."""

from ampbench.protocols.speed_options import *  # noqa: F403
from ampbench.protocols.speed_options import SPEED_OPTIONS

PATHS = SPEED_OPTIONS
