"""The built-in workloads: one folder a family, with its description and then one file a framework."""


def in_every_framework(family: str) -> dict[str, str]:
    return {name: f"{__name__}.{family}.{name}:build" for name in ("torch", "tensorflow", "mxnet", "jax")}
