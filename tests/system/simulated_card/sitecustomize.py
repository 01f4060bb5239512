"""With this folder on PYTHONPATH, ampbench's workers get the simulated card."""

import sys

if any(argument.endswith("ampbench_worker.py") for argument in sys.orig_argv):
    import simulated_card  # noqa: F401
elif sys.orig_argv[1:3] == ["-m", "ampbench"]:
    from ampbench.devices.nvidia import cards

    cards.SENSOR_LAG_SECONDS = 0.05  # the stand-in's sensors average nothing, so rounds can be short
