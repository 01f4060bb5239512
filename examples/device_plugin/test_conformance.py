from ampbench.conformance import DeviceConformance


class TestCores(DeviceConformance):
    kind = "core"
