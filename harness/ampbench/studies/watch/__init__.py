"""`ampbench watch`: rounds of commands that the user will not change. The first is the baseline."""

from ampbench.options import select
from ampbench.options.declared.devices import ONE_DEVICE
from ampbench.options.declared.timing import BUDGET, ROUNDS, WITHIN
from ampbench.options.declared.work import TIMEOUT
from ampbench.options.kinds import MAX_SECONDS, Kind
from ampbench.options.option import Option
from ampbench.studies.study import Study

COMMANDS: Option[tuple[str, ...]] = Option(
    "commands", Kind(lambda _, typed: tuple(map(str, typed)), "COMMAND...", repeats=True, words=list),
    "Shell commands, each in quotes. The first is the baseline.", required=True, private=True,
    may_hold_secrets=True,
)  # fmt: skip

STUDY = Study(
    "watch",
    "Compare commands that you will not change: wall time, memory, GPU and CPU utilisation.",
    select(
        ONE_DEVICE.changed(help="The one to watch. If it is named, the commands see only it."),
        ROUNDS.changed(help="Runs of each command.", default=3, default_text="", see=""),
        TIMEOUT.changed(help="The limit for each run.", default=MAX_SECONDS, default_text="a day"),
        WITHIN,
        BUDGET,
    ),
    COMMANDS,
    position=7,
    procedure=f"{__name__}.conduct:WatchProcedure",
    analysis=f"{__name__}.view:WatchAnalysis",
    view=f"{__name__}.view:WatchView",
)
