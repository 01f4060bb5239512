from typing import Annotated

import typer

from ampbench.cli import options
from ampbench.cli.options import option
from ampbench.cli.output import carry_out, exit_status


def sweep_command(
    targets: options.Targets = None,
    framework: options.Framework = None,
    precision: options.Precision = None,
    mode: options.Mode = None,
    batch_size: Annotated[
        list[str] | None,
        option("-b", "--batch-size", metavar="N,...", help="Try just these. Default: a search."),
    ] = None,
    shape: options.Shape = None,
    device: options.Device = None,
    rounds: options.Rounds = None,
    python: options.Python = None,
    seconds: options.Seconds = None,
    timeout: options.Timeout = None,
    no_audit: options.NoAudit = False,
    layout: options.Layout = None,
    compile: options.Compile = None,
    fused_optimizer: options.FusedOptimizer = None,
    fused_attention: options.FusedAttention = None,
    pinned: options.Pinned = None,
    warmup: options.Warmup = None,
    no_fork: options.NoFork = False,
    data: options.Data = None,
    workers: options.Workers = None,
    prefetch: options.Prefetch = None,
    memory_cap: Annotated[
        str | None,
        option(
            "--memory-cap",
            metavar="SIZE",
            help="For a worker on the CPU, as in 4GiB. Default: half the memory.",
        ),
    ] = None,
    out: options.Out = None,
    resume: options.Resume = False,
    as_json: options.Json = False,
) -> None:
    """Find each precision's largest and fastest batch size, and the gain at equal and at best batch."""
    run = carry_out("sweep", **locals())
    raise typer.Exit(exit_status(run))
