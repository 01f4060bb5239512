from typing import Annotated

import typer

from ampbench.cli import options
from ampbench.cli.options import option
from ampbench.cli.output import carry_out


def tune_command(
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="A PyTorch workload, or your own file.py:function.")
    ],
    precision: Annotated[
        str | None, option("-p", "--precision", metavar="fp16|bf16", help="Default: fp16.")
    ] = None,
    tolerance: Annotated[
        str | None,
        option(
            "--tolerance",
            metavar="X",
            help="Relative error of outputs and, in training, gradients. Default: 0.01.",
        ),
    ] = None,
    objective: Annotated[
        str | None,
        option(
            "--objective",
            metavar="speed|coverage",
            help="The fastest here, or the most in low precision. Default: speed, or coverage with --as.",
        ),
    ] = None,
    evaluations: Annotated[
        int | None, option("--evaluations", metavar="N", help="The search's budget. Default: 60.")
    ] = None,
    framework: options.Framework = None,
    mode: options.Mode = None,
    batch_size: options.BatchSize = None,
    shape: options.Shape = None,
    device: options.Device = None,
    as_: options.As = None,
    rounds: Annotated[
        int | None, option("--rounds", metavar="N", help="In which a recipe for speed is timed. Default: 3.")
    ] = None,
    seconds: options.Seconds = None,
    python: options.Python = None,
    timeout: options.Timeout = None,
    no_fork: options.NoFork = False,
    data: options.Data = None,
    out: options.Out = None,
    resume: options.Resume = False,
    as_json: options.Json = False,
) -> None:
    """Find which layers to keep in fp32, and write a recipe. Exits with 1 if there is none."""
    flags = dict(locals())
    run = carry_out("tune", [flags.pop("target")], **flags)
    raise typer.Exit(run.recipe is None)
