"""Each framework's fp32 step, written by hand with default settings, to hold the harness against.

Reads a number of steps a line and prints their seconds. Each round is a child of its own, ended by 0.
"""

import importlib
import itertools
import json
import os
import runpy
import sys
import time


def torch_loop(task, training):
    import torch

    model = task.model.train(training)
    batches = [(torch.as_tensor(x), torch.as_tensor(y)) for x, y in task.data]
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def run(steps):
        for step in range(steps):
            x, y = batches[step % len(batches)]
            if training:
                optimizer.zero_grad()
                task.loss(model(x), y).backward()
                optimizer.step()
            else:
                with torch.inference_mode():
                    model(x)

    return run


def tensorflow_loop(task, training):
    import keras
    import tensorflow as tf

    model, optimizer = task.model, keras.optimizers.SGD(1e-3, 0.9)
    batches = [(tf.constant(x), tf.constant(y)) for x, y in task.data]
    loss_of = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    @tf.function
    def train(x, y):
        with tf.GradientTape() as tape:
            loss = loss_of(y, model(x, training=True))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    def run(steps):
        for step in range(steps):
            loss = train(*batches[step % len(batches)])
        loss.numpy()

    return run


def mxnet_loop(task, training):
    import mxnet as mx

    model = task.model
    model.hybridize()
    batches = [(mx.nd.array(x), mx.nd.array(y)) for x, y in task.data]
    trainer = mx.gluon.Trainer(model.collect_params(), "sgd", {"learning_rate": 1e-3, "momentum": 0.9})

    def run(steps):
        for step in range(steps):
            x, y = batches[step % len(batches)]
            with mx.autograd.record():
                loss = task.loss(model(x), y).mean()
            loss.backward()
            trainer.step(1)
        mx.nd.waitall()

    return run


def jax_loop(task, training):
    import jax
    import optax

    batches, optimizer = jax.device_put(task.data), optax.sgd(1e-3, 0.9)
    variables = jax.jit(lambda x: task.model.init(jax.random.key(0, impl="unsafe_rbg"), x, True))(
        batches[0][0]
    )
    carry = [variables["params"], variables["batch_stats"], optimizer.init(variables["params"])]

    def train(params, stats, state, x, y):
        def objective(params):
            logits, changed = task.model.apply(
                {"params": params, "batch_stats": stats}, x, True, mutable="batch_stats"
            )
            return task.loss(logits, y).mean(), changed["batch_stats"]

        gradients, stats = jax.grad(objective, has_aux=True)(params)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(params, updates), stats, state

    jitted = jax.jit(train, donate_argnums=(0, 1, 2))

    def run(steps):
        for step in range(steps):
            carry[:] = jitted(*carry, *batches[step % len(batches)])
        jax.block_until_ready(carry)

    return run


def run_script(path, requests):
    def paced(batches):
        while steps := int(requests.readline() or 0):
            started = time.perf_counter()
            yield from itertools.islice(batches, steps)
            print(time.perf_counter() - started, flush=True)

    runpy.run_path(os.path.expanduser(path), {"paced": paced}, "__main__")  # noqa: PTH111
    os._exit(0)


def main():
    framework, builder, mode, arguments = sys.argv[1:]
    source = builder.partition(":")[0]
    module = None if source.endswith(".py") else importlib.import_module(source)
    if framework == "torch":
        import torch._dynamo  # noqa: F401 (or each round's optimiser would import it)
    with open(0, "rb", buffering=0) as requests:
        while requests.readline():
            if os.fork():
                os.wait()
                continue
            if not module:
                run_script(source, requests)
            run = globals()[f"{framework}_loop"](
                getattr(module, builder.partition(":")[2])(**json.loads(arguments)), mode == "train"
            )
            while steps := int(requests.readline() or 0):
                started = time.perf_counter()
                run(steps)
                print(time.perf_counter() - started, flush=True)
            os._exit(0)


if __name__ == "__main__":
    main()
