"""Finite differences that know how wrong they are.

A long step errs because the function bends, and a short one because floats round. Where the best
step lies depends on the function, so every output tries a ladder of steps and takes its own best.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from tinygrad_rnn.engine.graph import Array

Function: TypeAlias = Callable[[Array], Array]  # from a flat array to a flat array

EPSILON = float(np.finfo(np.float64).eps)
RATIO = 2 * np.pi  # irrational, so that the rounding errors of two steps never line up
STEPS = 1e-2 / RATIO ** np.arange(15)


class Slopes(NamedTuple):
    """How fast each output changes along one direction, give or take `error`."""

    value: Array
    error: Array
    step: Array

    @property
    def trusted(self) -> Array:
        """False at a kink or a jump, at the edge of the domain, and where rounding drowns it."""
        return np.isfinite(self.error) & (self.error <= 1e-3 * abs(self.value) + 1e-8)


def central_difference(f: Function, x: Array, direction: Array, step: float) -> Array:
    return np.asarray((f(x + step * direction) - f(x - step * direction)) / (2 * step))


def slopes(f: Function, x: Array, y: Array, direction: Array, epsilon: float) -> Slopes:
    """The slopes of y = f(x). `epsilon` is the precision of the floats that `f` computes in."""
    up = np.array([f(x + step * direction) for step in STEPS]) - y
    down = np.array([f(x - step * direction) for step in STEPS]) - y
    blocks = [slice(i, i + 2000) for i in range(0, y.size, 2000)]  # to stay in the cache
    found = [_best_steps(up[:, block], down[:, block], y[block], epsilon) for block in blocks]
    return Slopes(*np.concatenate(found, axis=1))


def _best_steps(up: Array, down: Array, y: Array, epsilon: float) -> Slopes:
    """`up` and `down` hold how far each output moved, with a row for each step."""
    h = STEPS[:, None]
    central = (up - down) / (2 * h)
    # The right slope minus the left one. On a curve it shrinks with the step; at a kink it stays.
    gap = (up + down) / h
    wobble = abs(central[:-1] - central[1:]) + abs(gap[:-1] / RATIO - gap[1:])
    central, h, unmoved = central[1:], h[1:], ((up == 0) & (down == 0))[1:]

    # Rounding adds the same noise to f at every step, so each shorter step is a sample of it.
    noise = np.maximum.accumulate((wobble * h)[::-1])[::-1]
    noise += epsilon * (abs(y) + abs(central) + unmoved)
    error = np.where(np.isfinite(noise), noise / h, np.inf)[:-2]
    central = central[:-2]  # the last steps have too few samples of the noise

    best = error.argmin(axis=0), np.arange(y.size)
    # Steps that each look settled may still disagree, as on (x + 10¹¹) − 10¹¹ + x.
    conflict = np.where(error < 0.1 * abs(central), abs(central - central[best]) - 3 * error, 0)
    return Slopes(central[best], np.maximum(error[best], conflict.max(axis=0)), h[best[0], 0])


def has_finite_slopes(f: Function, x: Array, y: Array, direction: Array) -> bool:
    """Whether every output has a finite slope on both sides, as |x| has at 0 and √x has not."""

    def steepness(step: float) -> Array:
        rise = abs(f(x + step * direction) - y) + abs(f(x - step * direction) - y)
        return np.asarray(rise / step)

    long, short = steepness(1e-5), steepness(1e-8)
    return bool(np.all(np.isfinite(long) & (short <= 2 * long + 1e-6 * abs(y))))
