"""SciPy, for workloads that solve linear systems on a CPU."""

from ampbench.protocols.framework import Framework, Wheels
from ampbench.protocols.precision import FP32

SCIPY = Framework(
    title="SciPy",
    modules=("scipy",),
    adapter=f"{__name__}.adapter:SciPyAdapter",
    precisions=(FP32,),
    variables=lambda _: {},
    wheels=lambda _: [Wheels("cpu", ("scipy==1.17.1", "numpy==2.4.6"), "60 MB")],
    modes=("solve",),
    device_kinds=("cpu",),
)
