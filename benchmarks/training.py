"""One whole training step under tg.jit, against JAX and PyTorch's fused layers.

    python benchmarks/training.py [--against CHECKOUT] [NAME ...]

A name is one such as lesson, text, adam or lesson/lstm. CHECKOUT is a folder with another version
of this project, which then runs as a fourth contender.

Every contender runs in a process of its own, on one core and on two, and they take turns. Each is
credited with its better setting.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import time
from dataclasses import dataclass, replace
from functools import partial


@dataclass(frozen=True)
class Job:
    batch: int
    steps: int
    inputs: int
    units: int
    cell: str = "lstm"
    dtype: str = "float32"
    layers: int = 1
    every_step: bool = False
    vocabulary: int = 0  # if set, the inputs are tokens for an embedding
    adam: bool = False
    inference: bool = False
    classes: int = 2
    masked: bool = False  # if set, a batch is padded at its end, and comes with a mask


SIZES = {
    "lesson": Job(1, 30, 5, 16),
    "small": Job(16, 20, 10, 32),
    "series": Job(32, 30, 1, 64),
    "text": Job(64, 100, 65, 256),
}
OTHER = Job(12, 35, 9, 48)
JOBS = {
    f"{size}/{cell}": replace(job, cell=cell)
    for size, job in SIZES.items()
    for cell in ("rnn", "lstm", "gru")
} | {
    "untuned/tiny": Job(3, 11, 2, 7),
    "untuned/long": Job(4, 300, 3, 24, "gru"),
    "untuned/odd": Job(25, 40, 17, 100),
    "untuned/wide": Job(8, 25, 30, 400, "rnn"),
    "float64": replace(OTHER, dtype="float64"),
    "two-layers": replace(OTHER, layers=2),
    "every-step": replace(OTHER, every_step=True, classes=20),
    "embedding": replace(OTHER, vocabulary=500),
    "adam": replace(OTHER, adam=True),
    "inference": replace(OTHER, inference=True),
    "own-cell": replace(OTHER, cell="mgu"),
}
RATE, CLIP = 0.01, 5.0


def data(job):
    import numpy as np

    rng, shape = np.random.default_rng(0), (job.steps, job.batch)
    xs = rng.normal(size=(*shape, job.inputs)).astype(job.dtype)
    xs = rng.integers(job.vocabulary, size=shape) if job.vocabulary else xs
    return xs, rng.integers(job.classes, size=shape if job.every_step else job.batch)


def padded(job, xs, targets):
    """A batch at the job's full length, and a mask that is true at its real steps."""
    import numpy as np

    def pad(x):
        return np.pad(x, [(0, job.steps - len(x))] + [(0, 0)] * (x.ndim - 1))

    return pad(xs), pad(targets) if job.every_step else targets, np.arange(job.steps) < len(xs)


# Each builder returns the step, and a function that turns an array into what the step takes.


def ours(job, backend="numba"):
    import tinygrad_rnn as tg
    from tinygrad_rnn import nn, optim

    class MinimalGatedUnit(nn.Cell):
        def __init__(self, *sizes, **options):
            super().__init__(*sizes, **options)
            self.W_f, self.b_f = self.new_gate()
            self.W_n, self.b_n = self.new_gate()

        def forward(self, x, h):
            f = tg.sigmoid(tg.concat([h, x], axis=-1) @ self.W_f.T + self.b_f)
            n = tg.tanh(tg.concat([f * h, x], axis=-1) @ self.W_n.T + self.b_n)
            return (1 - f) * h + f * n

    kinds = {"rnn": nn.RNNCell, "lstm": nn.LSTMCell, "gru": nn.GRUCell, "mgu": MinimalGatedUnit}
    options = {"rng": 0, "dtype": job.dtype}
    layer = nn.Recurrent(kinds[job.cell], job.inputs, job.units, job.layers, **options)
    head = nn.Linear(job.units, job.classes, **options)
    embed = nn.Embedding(job.vocabulary, job.inputs, **options) if job.vocabulary else None
    parameters = [p for module in (layer, head, embed) if module for p in module.parameters()]
    optimizer = (optim.Adam if job.adam else optim.SGD)(parameters, RATE)
    every_step, inference = job.every_step, job.inference

    def step(xs, targets):
        output, _ = layer(embed(xs) if embed else xs)
        logits = head(output if every_step else output[-1])
        if inference:
            return logits
        optimizer.zero_grad()
        loss = tg.cross_entropy(logits, targets)
        loss.backward()
        optim.clip_grad_norm(parameters, CLIP)
        optimizer.step()
        return loss

    if inference:
        step = tg.no_grad()(step)
    return tg.jit(step, backend=backend) if backend else step, lambda array: array


def in_torch(job):
    import torch
    from torch import nn

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.set_flush_denormal(True)  # or its vanishing gradients would slow it down
    torch.set_default_dtype(getattr(torch, job.dtype))
    layer = getattr(nn, job.cell.upper())(job.inputs, job.units, job.layers)
    head = nn.Linear(job.units, job.classes)
    embed = nn.Embedding(job.vocabulary, job.inputs) if job.vocabulary else nn.Identity()
    parameters = [p for module in (layer, head, embed) for p in module.parameters()]
    optimizer = (torch.optim.Adam if job.adam else torch.optim.SGD)(parameters, RATE)

    @torch.inference_mode(job.inference)
    def step(xs, targets):
        output, _ = layer(embed(xs))
        logits = head(output if job.every_step else output[-1])
        if not job.inference:
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits.flatten(0, -2), targets.flatten()).backward()
            nn.utils.clip_grad_norm_(parameters, CLIP)
            optimizer.step()

    return step, torch.tensor


def in_jax(job):
    """Written for speed: one matrix for all gates, and the inputs' products outside the scan."""
    import jax
    import jax.numpy as jnp
    import numpy as np
    from jax.nn import sigmoid

    jax.config.update("jax_enable_x64", job.dtype == "float64")
    m, rng = job.units, np.random.default_rng(0)
    width = m * {"rnn": 1, "lstm": 4, "gru": 3, "mgu": 2}[job.cell]

    def weights(*shape):
        return jnp.asarray(rng.normal(0, (2 / sum(shape)) ** 0.5, shape), job.dtype)

    def cell(W, state, a):
        h, c = state
        if job.cell == "rnn":
            h = jnp.tanh(a + h @ W)
        elif job.cell == "lstm":
            f, i, o, g = jnp.split(a + h @ W, 4, axis=-1)
            c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
            h = sigmoid(o) * jnp.tanh(c)
        else:
            gates = sigmoid(a[:, :-m] + h @ W[0])
            z, r = gates[:, :m], gates[:, -m:]
            h = (1 - z) * h + z * jnp.tanh(a[:, -m:] + (r * h) @ W[1])
        return (h, c), h

    def masked_cell(W, state, given):
        a, is_real = given
        new, h = cell(W, state, a)
        return jax.tree.map(partial(jnp.where, is_real), new, state), h

    def recurrent():
        whole = job.cell in ("rnn", "lstm")
        return weights(m, width) if whole else (weights(m, width - m), weights(m, m))

    def predict(p, xs, mask=None):
        xs = p["table"][xs] if job.vocabulary else xs
        for W, U, b in p["layers"]:
            zeros = jnp.zeros((job.batch, m), job.dtype)
            state = zeros, zeros if job.cell == "lstm" else None
            if job.masked:
                (h, _), xs = jax.lax.scan(partial(masked_cell, W), state, (xs @ U + b, mask))
            else:
                (h, _), xs = jax.lax.scan(partial(cell, W), state, xs @ U + b)
        return (xs if job.every_step else h) @ p["head"] + p["bias"]

    def loss(p, xs, targets, mask):
        logits = predict(p, xs, mask)
        chosen = jnp.take_along_axis(jax.nn.log_softmax(logits), targets[..., None], -1)
        if job.masked and job.every_step:
            return -chosen.mean(where=mask[:, None, None])
        return -chosen.mean()

    def update(state, xs, targets, mask):
        p, means, squares, t = state
        value, g = jax.value_and_grad(loss)(p, xs, targets, mask)
        norm = jnp.sqrt(sum(jnp.sum(x * x) for x in jax.tree.leaves(g)))
        g = jax.tree.map(lambda x: x * jnp.minimum(1, CLIP / norm), g)
        if job.adam:
            t += 1
            means = jax.tree.map(lambda a, x: 0.9 * a + 0.1 * x, means, g)
            squares = jax.tree.map(lambda a, x: 0.999 * a + 0.001 * x * x, squares, g)
            scale = jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
            g = jax.tree.map(lambda a, v: scale * a / (jnp.sqrt(v) + 1e-8), means, squares)
        return (jax.tree.map(lambda w, x: w - RATE * x, p, g), means, squares, t), value

    sizes = [job.inputs] + [m] * (job.layers - 1)
    p = {"layers": [(recurrent(), weights(n, width), weights(width)) for n in sizes]}
    p |= {"head": weights(m, job.classes), "bias": weights(job.classes)}
    p |= {"table": weights(job.vocabulary, job.inputs)} if job.vocabulary else {}
    moments = [jax.tree.map(jnp.zeros_like, p) for _ in range(2)]
    state = (p, *moments, jnp.zeros((), job.dtype)) if job.adam else (p, None, None, None)
    infer, update = jax.jit(predict), jax.jit(update, donate_argnums=0)

    def step(xs, targets, mask=None):
        nonlocal state
        if job.inference:
            return infer(p, xs, mask).block_until_ready()
        state, value = update(state, xs, targets, mask)
        return value.block_until_ready()

    return step, jnp.asarray


BUILDERS = {"ours": ours, "jax": in_jax, "torch": in_torch}


def on_one_batch(job, builder, **options):
    step, convert = builder(job, **options)
    return partial(step, *map(convert, data(job)))


def serve(library, cores, pipe, checkout):
    """Build the job that is sent, then time it for as many seconds as are sent."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    if library == "other":
        sys.path.insert(0, checkout)
    while message := pipe.recv():
        if isinstance(message, Job):
            step = on_one_batch(message, BUILDERS.get(library, ours))
            step()
            message = 0.01
        step()
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < message:
            step()
            calls += 1
        time.sleep(0.15 * (cores > 1))  # idle worker threads spin for a while; let them stop
        pipe.send(elapsed / calls)


def race(names, checkout, rounds=7):
    context, pipes = multiprocessing.get_context("spawn"), {}
    libraries = [*BUILDERS, "other"] if checkout else list(BUILDERS)
    for library in libraries:
        for cores in (1, 2):
            pipes[library, cores], theirs = context.Pipe()
            arguments = library, cores, theirs, checkout
            context.Process(target=serve, args=arguments, daemon=True).start()

    def ask(key, message):
        pipes[key].send(message)
        return pipes[key].recv()

    print(f"{'µs per step':14}{''.join(f'{x:>10}' for x in libraries)}{'ratio':>8}")
    for name in names:
        keys = [key for key in pipes if key[0] != "torch" or JOBS[name].cell != "mgu"]
        for key in keys:
            ask(key, JOBS[name])
        samples = [[ask(key, 0.05) for key in keys] for _ in range(rounds)]
        best = dict.fromkeys(libraries, float("inf"))
        for (library, _), times in zip(keys, zip(*samples, strict=True), strict=True):
            best[library] = min(best[library], statistics.median(times))
        ratio = min(best["jax"], best["torch"]) / best["ours"]
        print(
            f"{name:14}{''.join(f'{t * 1e6:10.0f}' for t in best.values())}{ratio:7.2f}x",
            flush=True,
        )
    for pipe in pipes.values():
        pipe.send(None)


if __name__ == "__main__":
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--against")
    options = parser.parse_args()
    race([name for name in JOBS if name.startswith(tuple(options.names))], options.against)
