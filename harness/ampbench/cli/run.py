import shlex
import sys

import typer

from ampbench.cli import options
from ampbench.cli.output import exit_status, show
from ampbench.text import printable

INTERRUPTED = 130


def run_command(
    targets: options.Targets = None,
    framework: options.Framework = None,
    precision: options.Precision = None,
    mode: options.Mode = None,
    batch_size: options.BatchSize = None,
    shape: options.Shape = None,
    device: options.Device = None,
    rounds: options.Rounds = None,
    control: options.Control = False,
    schedule: options.Schedule = None,
    seconds: options.Seconds = None,
    timeout: options.Timeout = None,
    out: options.Out = None,
    resume: options.Resume = False,
    as_json: options.Json = False,
) -> None:
    """Benchmark fp32 against AMP, and write a report."""
    from ampbench import api

    try:
        run = api.run(
            *targets or [],
            framework=framework or None,
            precision=precision or None,
            mode=mode or None,
            batch_size=batch_size or None,
            shape=shape or None,
            device=device,
            rounds=rounds,
            control=control,
            schedule=schedule,
            seconds=seconds,
            timeout=timeout,
            out=out,
            resume=resume,
        )
    except api.Interrupted as stop:
        command = shlex.join(["ampbench", "run", "--resume", f"--out={stop.folder}"])
        print(printable(f"\nInterrupted. The finished rounds are kept; to go on: {command}"), file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
    show(run, run.folder / "report.html", as_json)
    raise typer.Exit(exit_status(run))
