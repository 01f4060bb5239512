"""What the user's own code may change while it is measured."""

from dataclasses import replace

from ampbench.options import kinds
from ampbench.options.option import Group, Option

PAGE = "../tasks/protection.md"

ALLOW_WRITES = Option(
    "allow_writes", kinds.SWITCH, "Let your code change your files.", Group.WORK, see=f"{PAGE}#your-files",
    in_suites=False, adjust=lambda plan, _: replace(plan, allow_writes=True),
)  # fmt: skip
WRITE_LIMIT = Option(
    "write_limit", kinds.SIZE, "The most that each of your processes may write, to be thrown away.",
    Group.WORK, default_text="a sixteenth of the machine's memory", see=f"{PAGE}#your-files",
    in_suites=False, adjust=lambda plan, limit: replace(plan, write_limit=limit),
)  # fmt: skip
ALLOW_NETWORK = Option(
    "allow_network", kinds.SWITCH, "Let your code change things over the network.", Group.WORK,
    see=f"{PAGE}#the-network", in_suites=False, adjust=lambda plan, _: replace(plan, allow_network=True),
)  # fmt: skip
