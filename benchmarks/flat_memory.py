"""Does memory stay flat on long runs? `python benchmarks/flat_memory.py [updates] [steps]`

Python's cycle collector is off, so reference counting alone has to free each graph.
"""

import gc
import resource
import sys

import numpy as np

import tinygrad_rnn as tg
from tinygrad_rnn import nn, optim


def truncated_backpropagation():
    """Update after update on stretches of 10 steps, carrying the state."""
    layer, rng, state = nn.LSTM(5, 16, rng=0), np.random.default_rng(0), None
    optimizer = optim.Adam(layer.parameters(), 0.01)
    while True:
        output, state = layer(rng.normal(size=(10, 4, 5)), nn.detach(state))
        optimizer.zero_grad()
        tg.mse_loss(output, rng.normal(size=output.shape)).backward()
        optim.clip_grad_norm(layer.parameters(), 5)
        optimizer.step()
        yield


def inference():
    """Step after step of one sequence, never detached."""
    cell, rng, state = nn.LSTMCell(5, 16, rng=0), np.random.default_rng(0), None
    while True:
        with tg.no_grad():
            state = cell(rng.normal(size=5), state)
        yield


def peak_megabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def report(run, length):
    for done, _ in zip(range(1, length + 1), run(), strict=False):
        if done in (length // 100, length // 10, length):
            print(f"{run.__name__:26} after {done:9,}: peak {peak_megabytes():.1f} MB", flush=True)


if __name__ == "__main__":
    updates, steps = map(int, sys.argv[1:] or (10_000, 1_000_000))
    gc.disable()
    report(inference, steps)  # the smaller peak first, or the other would hide its growth
    report(truncated_backpropagation, updates)
