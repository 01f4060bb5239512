"""A sparse system, solved to float64 accuracy from a factorisation in fp32."""

import builtins
import bz2
import codecs
import gzip
import re
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path

from ampbench import Size, Workload
from ampbench.protocols.precision import Precision
from ampbench.protocols.workload import ShapeValue

GRID, MAX_GRID = 24, 100
MAX_ENTRIES = 50_000_000
HEADER_BYTES = 2**20


def matrix_market(path: Path, most: int = -1) -> bytes:
    """The file as SciPy's reader takes it: with no byte-order mark, and `real` for the field `double`."""
    with {".gz": gzip, ".bz2": bz2}.get(path.suffix, builtins).open(path, "rb") as file:
        banner = file.readline(HEADER_BYTES).removeprefix(codecs.BOM_UTF8)
        return re.sub(rb"(?i)\bdouble\b", b"real", banner) + bytes(file.read(most))


def _check(shape: Mapping[str, ShapeValue]) -> str | None:
    if "matrix" not in shape:
        return None if 2 <= int(shape.get("grid", GRID)) <= MAX_GRID else f"grid must be from 2 to {MAX_GRID}"
    if "grid" in shape:
        return "give matrix or grid, not both"
    from scipy.io import mminfo

    if not (path := Path(str(shape["matrix"])).expanduser()).is_file():
        return f"there is no file {path}"
    try:
        rows, columns, entries, _, field, _ = mminfo(BytesIO(matrix_market(path, HEADER_BYTES)))
    except (ValueError, OSError, EOFError) as error:
        return f"{path} is no Matrix Market file ({str(error).rstrip('.')})"
    if rows != columns or field not in ("real", "integer"):
        return f"the matrix must be square and real, and {path.name} is {rows} by {columns} and {field}"
    return None if entries <= MAX_ENTRIES else f"the matrix may have at most {MAX_ENTRIES:,} entries"


SPARSE_SOLVE = Workload(
    summary="A sparse solve by SuperLU in fp32 and float64 refinement",
    builders={"scipy": f"{__name__}.scipy:build"},
    standard=Size(1),
    small=Size(1),
    optional_shape={"grid": GRID, "matrix": "FILE.mtx", "factor_only": False},
    modes=("solve",),
    precisions=(
        Precision("fp64", "fp64", "a direct float64 solve"),
        Precision("fp32", "fp32", "SuperLU in fp32, refined"),
    ),
    check_shape=_check,
    checks_itself=True,
)
