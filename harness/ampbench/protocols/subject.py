"""An earlier name of `auditable`."""

from ampbench.protocols.auditable import *  # noqa: F403
from ampbench.protocols.auditable import AuditableTask

Subject = AuditableTask
