import typer

from ampbench.cli import options
from ampbench.cli.output import carry_out, exit_status


def check_command(
    targets: options.Targets = None,
    framework: options.Framework = None,
    precision: options.Precision = None,
    mode: options.Mode = None,
    batch_size: options.BatchSize = None,
    shape: options.Shape = None,
    device: options.Devices = None,
    as_: options.As = None,
    control: options.Control = False,
    python: options.Python = None,
    timeout: options.Timeout = None,
    layout: options.Layout = None,
    compile: options.Compile = None,
    fused_optimizer: options.FusedOptimizer = None,
    fused_attention: options.FusedAttention = None,
    pinned: options.Pinned = None,
    no_fork: options.NoFork = False,
    suite: options.Suite = None,
    recipe: options.Recipe = None,
    data: options.Data = None,
    workers: options.Workers = None,
    prefetch: options.Prefetch = None,
    launcher: options.Launcher = None,
    partition: options.Partition = None,
    gpus: options.Gpus = None,
    time: options.Time = None,
    sbatch: options.Sbatch = None,
    out: options.Out = None,
    resume: options.Resume = False,
    as_json: options.Json = False,
) -> None:
    """Audit engagement and numerics without timing. Exits with 1 if a cell is broken."""
    run = carry_out("check", **locals())
    raise typer.Exit(1 if "broken" in set(run.summary["numerics"]) else exit_status(run))
