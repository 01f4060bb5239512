import gzip
from pathlib import Path

import numpy as np
import pytest
from scipy import io, sparse

import ampbench
from ampbench.errors import TaskError
from ampbench_workloads.sparse_solve.scipy import read_matrix
from support import served


def test_fp32_is_refined_to_fp64s_backward_error_in_less_memory():
    direct, refined = (
        row["measures"] for row in served("sparse-solve", shape={"grid": 8}, device=None).values()
    )
    assert direct["iterations"] == 0 < refined["iterations"] < 5
    assert (
        refined["backward_error"] <= max(direct["backward_error"], 2**-52)
        and refined["forward_error"] < 1e-13
    )
    assert refined["factor_bytes"] == pytest.approx(direct["factor_bytes"] * 2 / 3, rel=0.01)


def test_a_symmetric_file_beyond_fp32s_range_is_solved():
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(50, 50))
    io.mmwrite("my matrix.mtx", 1e60 * line, symmetry="symmetric")
    rows = served("sparse-solve", shape={"matrix": "my matrix.mtx"})
    assert [row["numerics"] for row in rows.values()] == ["ok", "ok"]


def test_a_matrix_too_ill_conditioned_to_refine_fails_clearly():
    io.mmwrite("hard.mtx", sparse.block_diag([np.array([[1, 1], [1, 1 + 1e-12]])] * 20))
    direct, refined = served("sparse-solve", shape={"matrix": "hard.mtx"}).values()
    assert (direct["numerics"], refined["numerics"], refined["throughput"]) == ("ok", "broken", None)
    assert "too ill-conditioned" in refined["numerics_reason"]


@pytest.mark.parametrize("value", ["3,5", "1D-1"])
def test_a_value_that_would_be_read_in_part_is_refused(value):
    Path("a.mtx").write_text(f"%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 1.0\n2 2 {value}\n")
    with pytest.raises(TaskError, match=f"a.mtx cannot be read: .*{value}"):
        read_matrix(Path("a.mtx"))


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (None, "no file"),
        ("1,2\n3,4\n", "no Matrix Market file"),
        ("%%MatrixMarket matrix coordinate real general\n2 3 1\n1 1 1.0\n", "square and real"),
        ("%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 1\n", "square and real"),
        ("%%MatrixMarket matrix coordinate real general\n9000 9000 60000000\n", "at most 50,000,000"),
    ],
)
def test_a_file_that_cannot_be_solved_is_refused_at_once(text, says):
    if text:
        Path("a.mtx").write_text(text)
    with pytest.raises(ampbench.UsageError, match=says):
        served("sparse-solve", shape={"matrix": "a.mtx"})


@pytest.mark.parametrize(
    ("name", "start", "field"), [("a.mtx", "\ufeff", "real"), ("a.mtx.gz", "", "Double")]
)
def test_a_file_with_a_byte_order_mark_or_the_field_double_is_read(name, start, field):
    text = (
        f"{start}%%MatrixMarket matrix coordinate {field} general\r\n2 2 2\r\n1 1 1.5\r\n2 2 4\r\n".encode()
    )
    Path(name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    assert read_matrix(Path(name)).toarray().tolist() == [[1.5, 0], [0, 4]]
    assert ampbench.dry_run("sparse-solve", shape={"matrix": name})
