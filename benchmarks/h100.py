"""On an H100: ResNet-50 against published figures, `--tuned`, and the matmul probe.

Usage: python benchmarks/h100.py [published|tuned|matmul ...]     The runs are kept under results/.
The published figures are Lambda's (lambdal/deeplearning-benchmark: PyTorch 2.3, NCHW, H100 SXM5).
"""

import sys
from collections.abc import Iterator

import ampbench
from ampbench.devices.selection import select_device
from ampbench.report.summary import Row, rows

Figure = tuple[str, float | None, float]  # what it is, what was measured, and the target


def row_of(run: ampbench.Run, precision: str, stage: str = "") -> Row:
    return next(row for row in rows(run.summary) if (row["precision"], row["stage"]) == (precision, stage))


def published() -> Iterator[Figure]:
    # At the larger batch fp32 runs out of memory, which costs only its own cell.
    for precision, batch, target in (("tf32", 640, 1895), ("fp16", 1280, 2791)):
        run = ampbench.run(
            "resnet50", precision=precision, batch_size=batch, device="cuda", rounds=2, no_audit=True
        )
        yield f"{precision} at batch {batch}, images/s", row_of(run, precision)["throughput"], target


def tuned() -> Iterator[Figure]:
    run = ampbench.run("resnet50", precision="bf16", batch_size=256, tuned=True, device="cuda", rounds=2)
    yield "--tuned bf16, images/s", row_of(run, "bf16", "tuned")["throughput"], 4200


def matmul() -> Iterator[Figure]:
    rate = row_of(ampbench.explain("cnn", precision="bf16", device="cuda", rounds=1), "bf16").get(
        "matmul_flops"
    )
    yield "bf16 matmul, TFLOP/s", rate and rate / 1e12, 750


if __name__ == "__main__":
    card = select_device("cuda")[0]
    if "H100" not in card.name:
        print(f"These targets are for an H100, and this is a {card.name}. Nothing was run.")
        sys.exit(77)  # which `make gpu-check` reads as a skip
    parts, met = {part.__name__: part for part in (published, tuned, matmul)}, True
    for name in sys.argv[1:] or parts:
        for what, value, target in parts[name]():
            print(
                f"{what}: {f'{value:,.0f}' if value else 'not measured'} (target: {target:,}) on {card.name}"
            )
            met &= (value or 0) >= target
    sys.exit(not met)
