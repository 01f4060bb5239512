from typing import Annotated

import typer

from ampbench.cli import options
from ampbench.cli.output import carry_out, exit_status, list_cells


def run_command(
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
    no_audit: options.NoAudit = False,
    layout: options.Layout = None,
    compile: options.Compile = None,
    fused_optimizer: options.FusedOptimizer = None,
    fused_attention: options.FusedAttention = None,
    pinned: options.Pinned = None,
    tuned: options.Tuned = False,
    within: options.Within = None,
    budget: options.Budget = None,
    warmup: options.Warmup = None,
    no_fork: options.NoFork = False,
    suite: options.Suite = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the cells, and run nothing.")] = False,
    recipe: options.Recipe = None,
    data: options.Data = None,
    workers: options.Workers = None,
    prefetch: options.Prefetch = None,
    concurrent: options.Concurrent = False,
    ranks: options.Ranks = None,
    comm_precision: options.CommPrecision = None,
    nodes: options.Nodes = None,
    launcher: options.Launcher = None,
    partition: options.Partition = None,
    gpus: options.Gpus = None,
    time: options.Time = None,
    sbatch: options.Sbatch = None,
    out: options.Out = None,
    resume: options.Resume = False,
    as_json: options.Json = False,
) -> None:
    """Benchmark fp32 against AMP, and write a report."""
    flags = dict(locals())
    if flags.pop("dry_run"):
        list_cells(**flags)
    else:
        raise typer.Exit(exit_status(carry_out("run", **flags)))
