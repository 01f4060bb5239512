import typer

from ampbench.cli import options
from ampbench.cli.output import carry_out, exit_status


def explain_command(
    targets: options.Targets = None,
    framework: options.Framework = None,
    precision: options.Precision = None,
    mode: options.Mode = None,
    batch_size: options.BatchSize = None,
    shape: options.Shape = None,
    device: options.Devices = None,
    rounds: options.Rounds = None,
    control: options.Control = False,
    python: options.Python = None,
    schedule: options.Schedule = None,
    seconds: options.Seconds = None,
    timeout: options.Timeout = None,
    layout: options.Layout = None,
    compile: options.Compile = None,
    fused_optimizer: options.FusedOptimizer = None,
    fused_attention: options.FusedAttention = None,
    pinned: options.Pinned = None,
    warmup: options.Warmup = None,
    no_fork: options.NoFork = False,
    recipe: options.Recipe = None,
    data: options.Data = None,
    workers: options.Workers = None,
    prefetch: options.Prefetch = None,
    ranks: options.Ranks = None,
    comm_precision: options.CommPrecision = None,
    launcher: options.Launcher = None,
    partition: options.Partition = None,
    gpus: options.Gpus = None,
    time: options.Time = None,
    sbatch: options.Sbatch = None,
    out: options.Out = None,
    resume: options.Resume = False,
    as_json: options.Json = False,
) -> None:
    """Find out by experiment why AMP is no faster, and what to change. Takes 3 rounds by default."""
    run = carry_out("explain", **locals())
    raise typer.Exit(exit_status(run))
