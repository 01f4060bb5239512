"""The description. The harness imports this file, so it must not import a framework."""

from ampbench import Size, Workload

AUTOENCODER = Workload(
    summary="A two-layer autoencoder",
    builders={"jax": "ampbench_autoencoder.jax:build"},
    standard=Size(batch_size=4096, shape={"features": 4096}),
    small=Size(batch_size=64, shape={"features": 128}),
    fresh=True,
)
