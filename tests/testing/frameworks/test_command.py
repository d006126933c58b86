from pathlib import Path

import pytest

from tinygrad_rnn.cli import main

torch = pytest.importorskip("torch")
pytest.importorskip("jax")

TORCH = """
import torch
from torch import nn
from torch.autograd.function import once_differentiable

class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.slope = 3 * x * x
        return x**3
    @staticmethod
    @once_differentiable
    def backward(ctx, g):
        return g * ctx.slope

class Wrong(Cube):
    @staticmethod
    def backward(ctx, g):
        return -g * ctx.slope

class Needy(nn.Module):
    def __init__(self, config):
        self.size = config.size

cube, layer = Cube.apply, nn.GRU(3, 2)
def wrong(x): return Wrong.apply(x)
def through_another(x): return wrong(x)
def by_methods(x): return x.clamp_min(0)
"""
JAX = """
import jax, jax.numpy as jnp
@jax.custom_jvp
def sine(x): return jnp.sin(x)
sine.defjvps(lambda t, y, x: -t * jnp.cos(x))
def product(a, b): return jnp.dot(a, b)
"""
OWN = """
import tinygrad_rnn as tg
def own(x): return tg.tanh(x)
"""


@pytest.fixture
def check(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"t": TORCH, "j": JAX, "both": TORCH + JAX, "all": TORCH + JAX + OWN}.items():
        Path(f"{name}.py").write_text(text)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(["check", "--examples", "4", *line.split()])
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("line", "status", "text"),
    [
        ("t.py:Cube", 0, "ok"),
        ("t.py:cube", 0, "ok"),
        ("t.py:Cube --order 2", 0, "not available"),
        ("t.py:layer", 0, "ok"),
        ("t.py:Wrong", 1, "gradcheck(Wrong, torch.tensor("),
        ("t.py:by_methods", 0, "ok"),
        ("t.py:Needy", 2, "cannot build Needy"),
        ("j.py:sine", 1, "gradcheck(sine, jnp.array("),
        ("all.py:product --signature (m,k),(k)", 0, "ok"),
        ("all.py:through_another", 1, "the sign is flipped"),
        ("all.py:own", 0, "order 2"),
        ("all.py:by_methods", 2, "--framework"),
        ("both.py:by_methods", 2, "Give --framework"),
        ("both.py:by_methods --framework torch", 0, "ok"),
    ],
)
def test_targets(check, line, status, text):
    found, out = check(line)
    assert (found, text in out) == (status, True), out
    assert status != 2 or len(out.splitlines()) == 1
