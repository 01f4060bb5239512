import typer

from ampbench.cli import options
from ampbench.cli.output import carry_out, exit_status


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
    python: options.Python = None,
    schedule: options.Schedule = None,
    seconds: options.Seconds = None,
    timeout: options.Timeout = None,
    no_audit: options.NoAudit = False,
    data: options.Data = None,
    workers: options.Workers = None,
    prefetch: options.Prefetch = None,
    out: options.Out = None,
    resume: options.Resume = False,
    as_json: options.Json = False,
) -> None:
    """Benchmark fp32 against AMP, and write a report."""
    run = carry_out("run", **locals())
    raise typer.Exit(exit_status(run))
