"""One folder a framework. Its `__init__` describes it to the harness and imports none of it."""

# The default optimiser in every framework: SGD with momentum.
LEARNING_RATE = 1e-3
MOMENTUM = 0.9
