"""SciPy's workloads bring their own steppers, so there is little to adapt."""

import scipy

from ampbench.protocols.framework import Facts
from ampbench.worker.frameworks.plain_adapter import PlainAdapter


class SciPyAdapter(PlainAdapter):
    title = "SciPy"

    @staticmethod
    def describe_build() -> Facts:
        blas = scipy.show_config(mode="dicts")["Build Dependencies"]["blas"]
        return {"version": scipy.__version__, "BLAS": f"{blas['name']} {blas.get('version', '')}".strip()}
