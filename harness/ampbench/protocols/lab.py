"""An earlier name of `operator_tools`."""

from ampbench.protocols.operator_tools import *  # noqa: F403
from ampbench.protocols.operator_tools import OperatorTools

Lab = OperatorTools
