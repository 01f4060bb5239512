"""Prints lu-solve's health and solution in each precision: python lu_solve.py FRAMEWORK SIZE CONDITION..."""

import json
import sys
from importlib import import_module

framework, size, *conditions = sys.argv[1:]
build = import_module(f"ampbench_workloads.lu_solve.{framework}").build
found = {}
for condition in conditions:
    for precision in ("fp64", "fp32", "tf32", "fp16", "bf16"):
        solver = build(1, int(size), float(condition), 64, precision, "cpu")
        solver.step()
        health = solver.check()
        found[f"{precision} {condition}"] = {
            **health.measures,
            "failure": health.failure,
            "x": solver.solution.tolist(),
        }
print(json.dumps(found))
