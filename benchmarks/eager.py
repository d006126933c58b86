"""Forward plus backward of each cell, op by op, against the same equations in other engines.

Also how time and memory grow with the number of steps, and what importing costs.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import gc
import subprocess
import sys
import tracemalloc
from functools import partial
from types import SimpleNamespace

import numpy as np
from timing import interleaved

import tinygrad_rnn as tg
from tinygrad_rnn import nn

CELLS = {"rnn": nn.RNNCell, "lstm": nn.LSTMCell, "gru": nn.GRUCell}


def peer_loss(kind, lib, p, xs, h):
    """The cells' equations, for any library that has affine, sigmoid, tanh and concat."""
    c = h
    for x in xs:
        if kind == "rnn":
            h = lib.tanh(h @ p["W"].T + lib.affine(x, p["U"], p["b"]))
            continue
        hx = lib.concat([h, x], -1)
        if kind == "lstm":
            f, i, o = (lib.sigmoid(lib.affine(hx, p[f"W_{k}"], p[f"b_{k}"])) for k in "fio")
            c = f * c + i * lib.tanh(lib.affine(hx, p["W_g"], p["b_g"]))
            h = o * lib.tanh(c)
        else:
            z, r = (lib.sigmoid(lib.affine(hx, p[f"W_{k}"], p[f"b_{k}"])) for k in "zr")
            n = lib.tanh(lib.affine(lib.concat([r * h, x], -1), p["W_n"], p["b_n"]))
            h = (1 - z) * h + z * n
    return h.sum()


def ours(cell, xs):
    cell.zero_grad()
    state = None
    for x in xs:
        state = cell(x, state)
    (state[0] if isinstance(state, tuple) else state).sum().backward()
    return [p.grad for p in cell.parameters()]


def contenders(kind, batch, steps, inputs, units):
    import autograd
    import autograd.numpy as anp
    import torch
    from autograd.scipy.special import expit

    torch.set_num_threads(1)
    cell = CELLS[kind](inputs, units, rng=0)
    xs = np.random.default_rng(0).normal(size=(steps, batch, inputs))
    weights = {name: np.array(p.data) for name, p in cell.named_parameters()}
    h0 = np.zeros((batch, units))
    tensors = {name: torch.tensor(w, requires_grad=True) for name, w in weights.items()}
    torch_xs, torch_h0 = list(torch.tensor(xs)), torch.tensor(h0)

    def composed(z, W, b):
        return z @ W.T + b

    def in_torch(affine):
        lib = SimpleNamespace(
            affine=affine, sigmoid=torch.sigmoid, tanh=torch.tanh, concat=torch.cat
        )
        return torch.autograd.grad(
            peer_loss(kind, lib, tensors, torch_xs, torch_h0), [*tensors.values()]
        )

    lib = SimpleNamespace(affine=composed, sigmoid=expit, tanh=anp.tanh, concat=anp.concatenate)
    in_autograd = autograd.grad(lambda p: peer_loss(kind, lib, p, xs, h0))
    runs = {
        "ours": partial(ours, cell, xs),
        "torch @": partial(in_torch, composed),
        "torch F.linear": partial(in_torch, torch.nn.functional.linear),
        "autograd": lambda: list(in_autograd(weights).values()),
    }
    for run in runs.values():  # a race is fair only if all compute the same thing
        np.testing.assert_allclose(run()[0], runs["ours"]()[0], atol=1e-9)
    return runs


def against_peers():
    for size in [(1, 30, 5, 16), (32, 50, 20, 128)]:
        for kind in CELLS:
            times = interleaved(contenders(kind, *size), rounds=9)
            own = times.pop("ours")
            ratios = "  ".join(f"{name} {t / own:.2f}x" for name, t in times.items())
            print(f"{kind:4} {size}: {own * 1e3:6.2f} ms  {ratios}")


def growth():
    cell = nn.LSTMCell(5, 16, rng=0)
    xs = tg.Parameter(np.random.default_rng(0).normal(size=(10_000, 1, 5)))
    runs = {steps: lambda steps=steps: ours(cell, xs[:steps]) for steps in (1_000, 10_000)}
    for switch in (gc.disable, gc.enable):
        switch()
        times = interleaved(runs, rounds=5, seconds=0.5)
        print(
            f"10x the steps, {switch.__name__}d collector: {times[10_000] / times[1_000]:.1f}x time"
        )
    peaks = []
    for run in runs.values():
        tracemalloc.start()
        run()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    print(f"10x the steps: {peaks[1] / peaks[0]:.1f}x memory ({peaks[1] / 1e6:.0f} MB)")


def importing():
    times = interleaved(
        {
            name: partial(subprocess.check_call, [sys.executable, "-c", f"import {name}"])
            for name in ("numpy", "tinygrad_rnn")
        }
    )
    print(f"import: {times['tinygrad_rnn'] / times['numpy']:.2f}x NumPy's")


if __name__ == "__main__":
    parts = {"import": importing, "growth": growth, "peers": against_peers}
    for name in sys.argv[1:] or parts:
        parts[name]()
