"""Options that several commands share. Values are checked in the plan, as they are from Python."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(*flags: str, metavar: str, help: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, show_default=False)


Targets = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[TARGET]...",
        help="A workload's name, timm:NAME, hf:NAME, or your own file.py:function. Default: resnet50.",
        show_default=False,
    ),
]
Framework = Annotated[
    list[str] | None,
    option(
        "-f",
        "--framework",
        metavar="NAME,...",
        help="torch, tensorflow, mxnet, jax, or all. Default: torch, or the one that your file imports.",
    ),
]
Precision = Annotated[
    list[str] | None,
    option(
        "-p",
        "--precision",
        metavar="NAME,...",
        help="fp32, tf32, fp16, bf16, fp8. fp32 is always added. Default: all that the device can run.",
    ),
]
Mode = Annotated[list[str] | None, option("--mode", metavar="train,infer", help="Default: train.")]
BatchSize = Annotated[
    list[str] | None, option("-b", "--batch-size", metavar="N,...", help="Default: the workload's own.")
]
Shape = Annotated[
    list[str] | None,
    option(
        "--shape",
        metavar="KEY=VALUE,...",
        help="Change the workload's size, as in image_size=128 or 128,224.",
    ),
]
Device = Annotated[
    str | None, option("--device", metavar="auto|cpu|cuda|cuda:N", help="Default: the best one present.")
]
Devices = Annotated[
    list[str] | None,
    option(
        "--device",
        metavar="auto|cpu|cuda|cuda:N,...",
        help="Several are compared. Default: the best one present.",
    ),
]
Concurrent = Annotated[
    bool, typer.Option("--concurrent", help="Also run a model on each device at the same time.")
]
Ranks = Annotated[
    list[str] | None,
    option("--ranks", metavar="N,...", help="Train data-parallel, with this many ranks on each node."),
]
CommPrecision = Annotated[
    list[str] | None,
    option("--comm-precision", metavar="fp32,fp16,bf16", help="Of the gradients that ranks exchange."),
]
Launcher = Annotated[
    str | None, option("--launcher", metavar="local|slurm", help="slurm submits a job for each comparison.")
]
Nodes = Annotated[
    int | None, option("--nodes", metavar="N", help="Train data-parallel over this many Slurm nodes.")
]
Partition = Annotated[str | None, option("--partition", metavar="NAME", help="Default: Slurm's own.")]
Gpus = Annotated[
    str | None,
    option("--gpus", metavar="[TYPE:]N", help="On each node. Default: one a rank, if the partition has any."),
]
Time = Annotated[
    str | None, option("--time", metavar="TIME", help="For each job: minutes, 2h or HH:MM:SS. Default: 30.")
]
Sbatch = Annotated[
    list[str] | None,
    option("--sbatch", metavar="OPTION=VALUE", help="Any other of sbatch's, as in account=lab."),
]
Rounds = Annotated[
    int | None,
    option(
        "--rounds",
        metavar="N",
        help="More rounds narrow the interval. Default: 3 on a GPU, 5 or more on a CPU.",
    ),
]
Control = Annotated[bool, typer.Option("--control", help="Add a second fp32 cell, to show the noise floor.")]
Python = Annotated[
    list[str] | None,
    option(
        "--python", metavar="FRAMEWORK=PATH", help="That framework's interpreter. Give two to compare builds."
    ),
]
Schedule = Annotated[
    str | None,
    option(
        "--schedule",
        metavar="auto|turns|alone",
        help="Whether a round's workers take turns. Default: alone on a GPU or with a live loader.",
    ),
]
Seconds = Annotated[
    float | None,
    option(
        "--seconds",
        metavar="S",
        help="Timed, for each cell in each round. Default: 5 on a GPU, at most 2 on a CPU.",
    ),
]
Timeout = Annotated[
    float | None,
    option("--timeout", metavar="S", help="For each of a worker's stages, such as warm-up. Default: 300."),
]
NoAudit = Annotated[bool, typer.Option("--no-audit", help="Only time: do not check engagement or numerics.")]
Out = Annotated[
    Path | None, option("--out", metavar="DIR", help="The run folder. Default: results/DATE-NAME.")
]
Resume = Annotated[
    bool,
    typer.Option(
        "--resume",
        help="Finish the run in --out, or else the newest unfinished one in results/. "
        "Tries again what was killed, timed out or ran out of memory.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Data = Annotated[
    str | None,
    option("--data", metavar="DIR", help="Real images, a subfolder a class, in place of random ones."),
]
Workers = Annotated[
    int | None, option("--workers", metavar="N", help="That decode --data. Default: one a core, up to 8.")
]
Prefetch = Annotated[
    int | None, option("--prefetch", metavar="N", help="Batches ahead, a worker. Default: 2.")
]
NoFork = Annotated[bool, typer.Option("--no-fork", help="Start every worker from nothing, which is slower.")]
Layout = Annotated[
    list[str] | None, option("--layout", metavar="nchw,nhwc", help="Of images and kernels in memory.")
]
Compile = Annotated[
    list[str] | None,
    option(
        "--compile",
        metavar="off,on,graphs",
        help="torch.compile (graphs: with CUDA graphs), XLA, or static allocation.",
    ),
]
FusedOptimizer = Annotated[
    list[str] | None, option("--fused-optimizer", metavar="off,on", help="Default: as written.")
]
FusedAttention = Annotated[
    list[str] | None, option("--fused-attention", metavar="off,on", help="Default: as written.")
]
Pinned = Annotated[
    list[str] | None,
    option("--pinned", metavar="off,on", help="Pinned, non-blocking transfers of live batches."),
]
Tuned = Annotated[
    bool,
    typer.Option(
        "--tuned", help="Try the paths above and larger batches, and keep the fastest for each precision."
    ),
]
Warmup = Annotated[
    float | None, option("--warmup", metavar="S", help="At the least. Default: a quarter of --seconds.")
]
Within = Annotated[
    str | None,
    option("--within", metavar="PERCENT", help="Add rounds until each interval's half-width is this small."),
]
Budget = Annotated[
    float | None, option("--budget", metavar="S", help="When --within gives up. Default: 600.")
]
Suite = Annotated[
    str | None,
    option("--suite", metavar="FILE", help="A TOML matrix, or quick or standard. Flags override it."),
]
As = Annotated[
    str | None,
    option("--as", metavar="cuda", help="On a CPU, follow CUDA's autocast rules, to get a GPU's verdict."),
]
Recipe = Annotated[
    str | None, option("--recipe", metavar="FILE", help="From `tune`. Adds its cell beside plain AMP.")
]
