import json
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg

import ampbench
from ampbench_workloads.lu_solve import make_system
from support import BRIEF, cli, in_framework

SIZE = 150  # not a multiple of the block, and more than the iterations allowed


def backward_error(system, x):
    matrix, right_side, _ = system
    scale = np.linalg.norm(matrix, np.inf) * np.abs(x).max() + np.abs(right_side).max()
    return np.abs(right_side - matrix @ x).max() / scale


def test_the_matrix_has_its_condition_number_and_is_past_fp16s_range():
    matrix = make_system(SIZE, 1e6).matrix
    assert np.linalg.cond(matrix) == pytest.approx(1e6)
    assert np.median(np.abs(matrix)) > 65504


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("framework", ["torch", pytest.param("jax", marks=pytest.mark.other_frameworks)])
def test_it_matches_scipy_when_it_can_and_says_when_it_cannot(framework):
    found = json.loads(in_framework(framework, "lu_solve.py", framework, str(SIZE), "1e2", "1e4", "1e15"))
    for key, solve in found.items():
        precision, condition = key.split()
        system = make_system(SIZE, float(condition))
        error = backward_error(system, np.array(solve["x"]))
        if condition == "1e15" and precision in ("fp16", "bf16"):
            assert "did not converge" in solve["failure"]
            assert solve["backward_error"] == pytest.approx(error, rel=0.1)
        elif condition != "1e15" or not solve["failure"]:
            assert solve["failure"] is None, key
            assert error <= 10 * backward_error(system, scipy.linalg.solve(*system[:2])), key
    iterations = [found[f"{name} 1e2"]["iterations"] for name in ("fp64", "fp32", "fp16", "bf16")]
    assert iterations[0] == 0 and iterations == sorted(set(iterations))
    assert found["fp32 1e4"]["gmres_iterations"] == 0 < found["bf16 1e4"]["gmres_iterations"]


def test_a_solve_that_did_not_converge_has_no_speed_up():
    shape = ["--shape", "size=200,condition=10,1e14"]
    done = cli("run", "lu-solve", "-p", "BF16", *shape, *BRIEF, "--json", "--out", "run")
    easy_baseline, easy, hard_baseline, hard = json.loads(done.stdout)
    assert (easy_baseline["precision"], hard_baseline["numerics"]) == ("fp64", "ok")
    assert (easy["numerics"], easy["speedup"] > 0) == ("ok", True)
    assert (hard["numerics"], hard["speedup"], hard["throughput"]) == ("broken", None, None)
    assert hard["measures"]["backward_error"] > 1e-14
    assert "Time to solution" in done.stderr and "did not converge" in done.stderr
    assert Path("run/plots/iterations.png").is_file()
    assert not ampbench.compare("run", "run", fail_slower=5).tripped
    assert ampbench.merge("run", out="all").page.is_file()


@pytest.mark.parametrize(
    ("shape", "message"), [("size=8,192", "one number or two"), ("condition=0.5", "from 1")]
)
def test_wrong_shapes_are_refused(shape, message):
    with pytest.raises(ampbench.UsageError, match=message):
        ampbench.dry_run("lu-solve", shape=shape)
