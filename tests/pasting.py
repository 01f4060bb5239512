"""Takes a step out of a run's report, and runs it as a user who pastes it would."""

import itertools
import shlex
from pathlib import Path

import ampbench
from support import cli

# A pasted command is only made shorter, by these options, and only where it does not set them itself.
BRIEF = {
    "run": {"--rounds": "1", "--seconds": "0.1"},
    "explain": {"--rounds": "1", "--seconds": "0.1"},
    "sweep": {"--rounds": "1", "--seconds": "0.1"},
    "check": {"--steps": "1"},
}


def offered(run, sentence):
    """Gives the code of the first step that has this sentence, as the report shows it."""
    steps = [step for answer in run.answers for step in (answer.lead.next_step, *answer.later_steps)]
    code = next((step.code for step in steps if sentence in step.text), None)
    assert code, "\n".join(f"{step.text} {step.code}" for step in steps)
    if not (markdown := run.folder / "report.md").exists():
        run.report()
    assert f"```\n{code}\n```" in markdown.read_text()
    return code


def paste(run, sentence, status=0, env=None, **shorter):
    """Runs that step's command, and gives the run that it made."""
    words = shlex.split(offered(run, sentence))
    variables = dict(word.split("=") for word in words[: words.index("ampbench")])
    study, *rest = words[words.index("ampbench") + 1 :]
    options = BRIEF.get(study, {}) | {f"--{name}": value for name, value in shorter.items()}
    added = [word for flag, value in options.items() if flag not in rest and value for word in (flag, value)]
    out = next(name for number in itertools.count() if not Path(name := f"pasted-{number}").exists())
    cli(study, *added, "--out", out, *rest, env=(env or {}) | variables, status=status)
    return ampbench.load(out)


def results(run):
    return {result.cell.precision: result for result in run.view.shown}
