"""A right rule and its faulty twin, and rules from plain formulas in either framework."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import torch


@dataclass
class Pair:
    name: str
    framework: str
    right: Callable
    wrong: Callable
    shapes: list  # Those of an ordinary input, whose elements are drawn from a normal distribution.
    signature: str | None = None  # For `check_gradients`. None lets the arguments broadcast.
    positive: bool = False  # Whether the inputs must be positive.
    revealing: list | None = None  # Inputs that show the fault, if ordinary ones need not.

    def ordinary(self, seed):
        rng = np.random.default_rng(seed)
        arrays = [rng.normal(size=shape) for shape in self.shapes]
        return [abs(x) + 0.1 for x in arrays] if self.positive else arrays


def torch_rule(forward, backward):
    """`backward(g, y, *inputs)` gives a gradient, or a tuple with one for each input."""

    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            y = forward(*inputs)
            ctx.save_for_backward(y, *inputs)
            return y

        @staticmethod
        def backward(ctx, g):
            return backward(g, *ctx.saved_tensors)

    return Rule.apply


def jax_rule(forward, backward):
    def with_residuals(*inputs):
        y = forward(*inputs)
        return y, (y, *inputs)

    def pull_back(residuals, g):
        gradients = backward(g, *residuals)
        return gradients if isinstance(gradients, tuple) else (gradients,)

    rule = jax.custom_vjp(forward)
    rule.defvjp(with_residuals, pull_back)
    return rule


class Library:
    """One framework. It has the functions of `torch` or `jax.numpy`, and a few that both need."""

    def __init__(self, framework):
        self.framework = framework
        self.module = {"torch": torch, "jax": jnp}[framework]
        self.rule = {"torch": torch_rule, "jax": jax_rule}[framework]

    def __getattr__(self, name):
        return getattr(self.module, name)

    def cast(self, x, dtype):
        return x.to(dtype) if self.framework == "torch" else x.astype(dtype)

    def sigmoid(self, x):
        return torch.sigmoid(x) if self.framework == "torch" else jax.nn.sigmoid(x)

    def put(self, like, index, values, *, add):
        """Zeros like `like`, with `values` added or written at `index`."""
        if self.framework == "torch":
            return torch.zeros_like(like).index_put((index,), values, accumulate=add)
        places = jnp.zeros_like(like).at[index]
        return places.add(values) if add else places.set(values)

    def pair(self, name, forward, right, wrong, shapes, signature=None, **options):
        rules = self.rule(forward, right), self.rule(forward, wrong)
        return Pair(name, self.framework, *rules, shapes, signature, **options)

    def in_float32(self, function):
        """`function` with its arguments cast to float32, and its results cast back."""

        def rounded(*arrays):
            result = function(*[self.cast(x, self.float32) for x in arrays])
            if isinstance(result, tuple):
                return tuple(self.cast(part, arrays[0].dtype) for part in result)
            return self.cast(result, arrays[0].dtype)

        return rounded

    def float32_pair(self, name, forward, right, wrong, *arguments, **options):
        functions = map(self.in_float32, (forward, right, wrong))
        return self.pair(f"float32 {name}", *functions, *arguments, **options)


def sum_to(gradient, x):
    """Undo broadcasting."""
    while gradient.ndim > x.ndim:
        gradient = gradient.sum(axis=0)
    for axis, size in enumerate(x.shape):
        if size == 1:
            gradient = gradient.sum(axis=axis, keepdims=True)
    return gradient


def row_sum(x):
    return x.sum(axis=-1, keepdims=True)


def row_mean(x):
    return x.mean(axis=-1, keepdims=True)
