from typing import Annotated

import typer

from ampbench.cli import options
from ampbench.cli.options import option
from ampbench.cli.output import carry_out, exit_status


def converge_command(
    targets: Annotated[
        list[str], typer.Argument(metavar="WORKLOAD...", help="An image workload, such as cnn.")
    ],
    framework: options.Framework = None,
    precision: options.Precision = None,
    data: Annotated[
        str | None,
        option("--data", metavar="DIR", help="Images, a subfolder a class. Default: scikit-learn's digits."),
    ] = None,
    seeds: Annotated[
        int | None, option("--seeds", metavar="N", help="Trainings in each precision. Default: 3.")
    ] = None,
    epochs: Annotated[int | None, option("--epochs", metavar="N", help="Default: 12.")] = None,
    target: Annotated[
        str | None,
        option("--target", metavar="ACCURACY", help="To time the way to, as 0.95 or 95%. Default: 95%."),
    ] = None,
    learning_rate: Annotated[
        float | None,
        option(
            "--learning-rate",
            metavar="X",
            help="Of SGD, unless the workload has its own optimiser. Default: 0.02.",
        ),
    ] = None,
    batch_size: Annotated[
        list[str] | None, option("-b", "--batch-size", metavar="N,...", help="Default: 32.")
    ] = None,
    shape: options.Shape = None,
    device: options.Device = None,
    python: options.Python = None,
    timeout: options.Timeout = None,
    no_fork: options.NoFork = False,
    out: options.Out = None,
    resume: options.Resume = False,
    as_json: options.Json = False,
) -> None:
    """Train on real images in each precision, and compare held-out accuracy."""
    run = carry_out("converge", **locals())
    raise typer.Exit(exit_status(run))
