"""SciPy's workloads bring their own steppers, so there is little to adapt."""

import scipy

from ampbench.protocols.framework import Adapter, Facts


class SciPyAdapter(Adapter):
    title = "SciPy"

    @staticmethod
    def describe_build() -> Facts:
        blas = scipy.show_config(mode="dicts")["Build Dependencies"]["blas"]
        return {"version": scipy.__version__, "BLAS": f"{blas['name']} {blas.get('version', '')}".strip()}
