"""An earlier name of `api.comparing`."""

from ampbench.api.comparing import *  # noqa: F403
