# Written by tools/generate.py from the declared options. Do not edit.
# fmt: off
from collections.abc import Mapping, Sequence

from ampbench.api.stored import Interpreters, Names, PathLike, Run, Targets
from ampbench.protocols.workload import ShapeValue

def run(
    *targets: Targets, framework: Names | None = None, precision: Names | None = None,
    mode: Names | None = None, batch_size: int | Names | Sequence[int] | None = None,
    shape: Mapping[str, ShapeValue | Sequence[ShapeValue]] | Names | None = None, control: bool = False,
    python: Interpreters | None = None, timeout: float | None = None, no_fork: bool = False,
    recipe: PathLike | None = None, allow_writes: bool = False, write_limit: int | str | None = None,
    allow_network: bool = False, device: Names | None = None, rounds: int | None = None,
    seconds: float | None = None, warmup: float | None = None, schedule: str | None = None,
    no_audit: bool = False, layout: Names | None = None, compile: Names | None = None,
    fused_optimizer: Names | None = None, fused_attention: Names | None = None, pinned: Names | None = None,
    keep_freed_memory: Names | None = None, data: PathLike | None = None, workers: int | None = None,
    prefetch: int | None = None, concurrent: bool = False, ranks: int | Names | Sequence[int] | None = None,
    comm_precision: Names | None = None, nodes: int | None = None, launcher: str | None = None,
    partition: str | None = None, gpus: int | str | None = None, time: int | str | None = None,
    sbatch: Mapping[str, object] | Names | None = None, tuned: bool = False,
    within: float | str | None = None, budget: float | None = None, suite: PathLike | None = None,
    module: str | None = None, samples: int | None = None, script_args: Sequence[object] | None = None,
    sparsity: str | None = None, new_tokens: int | None = None, out: PathLike | None = None,
    resume: bool = False, quiet: bool = False,
) -> Run:
    """Benchmark fp32 against AMP, and write a report. Does what `ampbench run` does."""

def check(
    *targets: Targets, framework: Names | None = None, precision: Names | None = None,
    mode: Names | None = None, batch_size: int | Names | Sequence[int] | None = None,
    shape: Mapping[str, ShapeValue | Sequence[ShapeValue]] | Names | None = None, control: bool = False,
    python: Interpreters | None = None, timeout: float | None = None, no_fork: bool = False,
    recipe: PathLike | None = None, allow_writes: bool = False, write_limit: int | str | None = None,
    allow_network: bool = False, device: Names | None = None, layout: Names | None = None,
    compile: Names | None = None, fused_optimizer: Names | None = None, fused_attention: Names | None = None,
    pinned: Names | None = None, keep_freed_memory: Names | None = None, data: PathLike | None = None,
    workers: int | None = None, prefetch: int | None = None, launcher: str | None = None,
    partition: str | None = None, gpus: int | str | None = None, time: int | str | None = None,
    sbatch: Mapping[str, object] | Names | None = None, as_: str | None = None, fail_on: Names | None = None,
    steps: int | None = None, suite: PathLike | None = None, module: str | None = None,
    samples: int | None = None, script_args: Sequence[object] | None = None, sparsity: str | None = None,
    new_tokens: int | None = None, out: PathLike | None = None, resume: bool = False, quiet: bool = False,
) -> Run:
    """Check that AMP engages and that the numbers hold, without timing. Does what `ampbench check` does."""

def converge(
    *targets: Targets, framework: Names | None = None, precision: Names | None = None,
    batch_size: int | Names | Sequence[int] | None = None,
    shape: Mapping[str, ShapeValue | Sequence[ShapeValue]] | Names | None = None, control: bool = False,
    python: Interpreters | None = None, timeout: float | None = None, no_fork: bool = False,
    recipe: PathLike | None = None, allow_writes: bool = False, write_limit: int | str | None = None,
    allow_network: bool = False, device: Names | None = None, layout: Names | None = None,
    compile: Names | None = None, fused_optimizer: Names | None = None, fused_attention: Names | None = None,
    pinned: Names | None = None, keep_freed_memory: Names | None = None, data: PathLike | None = None,
    seeds: int | None = None, epochs: int | None = None, target: float | str | None = None,
    learning_rate: float | None = None, steps: int | None = None, module: str | None = None,
    script_args: Sequence[object] | None = None, out: PathLike | None = None, resume: bool = False,
    quiet: bool = False,
) -> Run:
    """Train to the end in each precision, and compare the results. Does what `ampbench converge` does."""

def launch(
    target: Targets, *, precision: Names | None = None, recipe: PathLike | None = None,
    ranks: int | None = None, incidents: int | None = None, incident_size: int | str | None = None,
    replace_casts: bool = False, keep_freed_memory: Names | None = None, python: Interpreters | None = None,
    timeout: float | None = None, allow_writes: bool = False, module: str | None = None,
    script_args: Sequence[object] | None = None, out: PathLike | None = None, resume: bool = False,
    quiet: bool = False,
) -> Run:
    """Train for real, with a recorder on, and explain any NaN. Exits as the script does. Does what `ampbench
    launch` does."""

def explain(
    *targets: Targets, framework: Names | None = None, precision: Names | None = None,
    mode: Names | None = None, batch_size: int | Names | Sequence[int] | None = None,
    shape: Mapping[str, ShapeValue | Sequence[ShapeValue]] | Names | None = None, control: bool = False,
    python: Interpreters | None = None, timeout: float | None = None, no_fork: bool = False,
    recipe: PathLike | None = None, allow_writes: bool = False, write_limit: int | str | None = None,
    allow_network: bool = False, device: Names | None = None, rounds: int | None = None,
    seconds: float | None = None, warmup: float | None = None, schedule: str | None = None,
    no_audit: bool = False, layout: Names | None = None, compile: Names | None = None,
    fused_optimizer: Names | None = None, fused_attention: Names | None = None, pinned: Names | None = None,
    keep_freed_memory: Names | None = None, data: PathLike | None = None, workers: int | None = None,
    prefetch: int | None = None, concurrent: bool = False, ranks: int | Names | Sequence[int] | None = None,
    comm_precision: Names | None = None, nodes: int | None = None, launcher: str | None = None,
    partition: str | None = None, gpus: int | str | None = None, time: int | str | None = None,
    sbatch: Mapping[str, object] | Names | None = None, suite: PathLike | None = None,
    module: str | None = None, samples: int | None = None, script_args: Sequence[object] | None = None,
    sparsity: str | None = None, new_tokens: int | None = None, out: PathLike | None = None,
    resume: bool = False, quiet: bool = False,
) -> Run:
    """Find out by experiment why AMP is no faster, and what to change. Does what `ampbench explain` does."""

def tune(
    target: Targets, *, tolerance: float | str | None = None, agreement: float | str | None = None,
    objective: str | None = None, evaluations: int | None = None, framework: Names | None = None,
    precision: Names | None = None, mode: Names | None = None,
    batch_size: int | Names | Sequence[int] | None = None,
    shape: Mapping[str, ShapeValue | Sequence[ShapeValue]] | Names | None = None,
    python: Interpreters | None = None, timeout: float | None = None, no_fork: bool = False,
    allow_writes: bool = False, write_limit: int | str | None = None, allow_network: bool = False,
    device: Names | None = None, rounds: int | None = None, seconds: float | None = None,
    warmup: float | None = None, schedule: str | None = None, no_audit: bool = False,
    layout: Names | None = None, fused_optimizer: Names | None = None, fused_attention: Names | None = None,
    pinned: Names | None = None, keep_freed_memory: Names | None = None, data: PathLike | None = None,
    workers: int | None = None, prefetch: int | None = None, as_: str | None = None,
    module: str | None = None, samples: int | None = None, script_args: Sequence[object] | None = None,
    out: PathLike | None = None, resume: bool = False, quiet: bool = False,
) -> Run:
    """Find which layers to keep in fp32, and write a recipe or an int8 ONNX file. Does what `ampbench tune`
    does."""

def sweep(
    *targets: Targets, framework: Names | None = None, precision: Names | None = None,
    mode: Names | None = None, batch_size: int | Names | Sequence[int] | None = None,
    shape: Mapping[str, ShapeValue | Sequence[ShapeValue]] | Names | None = None,
    python: Interpreters | None = None, timeout: float | None = None, no_fork: bool = False,
    recipe: PathLike | None = None, allow_writes: bool = False, write_limit: int | str | None = None,
    allow_network: bool = False, device: Names | None = None, rounds: int | None = None,
    seconds: float | None = None, warmup: float | None = None, no_audit: bool = False,
    layout: Names | None = None, compile: Names | None = None, fused_optimizer: Names | None = None,
    fused_attention: Names | None = None, pinned: Names | None = None,
    keep_freed_memory: Names | None = None, data: PathLike | None = None, workers: int | None = None,
    prefetch: int | None = None, memory_cap: int | str | None = None, out: PathLike | None = None,
    resume: bool = False, quiet: bool = False,
) -> Run:
    """Find each precision's largest and fastest batch size, and the gain at equal and at best batch. Does
    what `ampbench sweep` does."""

def watch(
    *commands: str, device: Names | None = None, rounds: int | None = None, timeout: float | None = None,
    within: float | str | None = None, budget: float | None = None, out: PathLike | None = None,
    resume: bool = False, quiet: bool = False,
) -> Run:
    """Compare commands that you will not change: wall time, memory, GPU and CPU utilisation. Does what
    `ampbench watch` does."""

def forecast(
    *targets: Targets, gpu: Names | None = None, precision: Names | None = None, mode: Names | None = None,
    batch_size: int | Names | Sequence[int] | None = None,
    shape: Mapping[str, ShapeValue | Sequence[ShapeValue]] | Names | None = None,
    python: Interpreters | None = None, timeout: float | None = None, no_fork: bool = False,
    allow_writes: bool = False, write_limit: int | str | None = None, allow_network: bool = False,
    layout: Names | None = None, fused_optimizer: Names | None = None, fused_attention: Names | None = None,
    module: str | None = None, samples: int | None = None, script_args: Sequence[object] | None = None,
    new_tokens: int | None = None, out: PathLike | None = None, resume: bool = False, quiet: bool = False,
) -> Run:
    """Forecast AMP's gain and memory on a GPU that is not here. Nothing is measured. Does what `ampbench
    forecast` does."""
