"""Finite differences, with an estimate of their own error.

A long step is inexact because the function bends, and a short one because floats round. The best
length depends on the function, so each output tries many steps and takes the one that suits it.

A kink is a point where the slope on the left differs from the slope on the right, as for |x| at 0.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from tinygrad_rnn.engine.graph import Array

FlatFunction: TypeAlias = Callable[[Array], Array]  # From a flat vector to a flat vector.

FLOAT64_EPSILON = float(np.finfo(np.float64).eps)
FLOAT32_EPSILON = float(np.finfo(np.float32).eps)
# The ratio of two steps is irrational, so that their rounding errors are unrelated.
FLOAT64_STEPS = 1e-2 / (2 * np.pi) ** np.arange(15)
FLOAT32_STEPS = 0.2 / np.e ** np.arange(12)  # Shorter ones would be lost in rounding.
BLOCK_SIZE = 2000  # This many outputs at a time fit in the processor's cache.


class Slopes(NamedTuple):
    """How fast each output changes along one direction, give or take `error`."""

    value: Array
    error: Array
    step: Array  # The length of the step that gave this value.
    trusted: Array  # False at a kink, a jump or the domain's edge, and where rounding is too large.


def central_difference(f: FlatFunction, x: Array, direction: Array, step: float) -> Array:
    return np.asarray((f(x + step * direction) - f(x - step * direction)) / (2 * step))


def measure_slopes(f: FlatFunction, x: Array, y: Array, direction: Array, epsilon: float) -> Slopes:
    """The slopes of y = f(x). `epsilon` is the precision of the floats that `f` computes in."""
    steps = FLOAT32_STEPS if epsilon > FLOAT64_EPSILON else FLOAT64_STEPS
    up = np.array([f(x + step * direction) for step in steps]) - y
    down = np.array([f(x - step * direction) for step in steps]) - y
    found = []
    for start in range(0, y.size, BLOCK_SIZE):
        block = slice(start, start + BLOCK_SIZE)
        found.append(_at_best_steps(up[:, block], down[:, block], y[block], steps, epsilon))
    value, error, step = np.concatenate(found, axis=1)
    near_zero = max(1e-8, 1000 * epsilon)  # A slope of 0 may have an error of this size.
    return Slopes(value, error, step, np.isfinite(error) & (error <= 1e-3 * abs(value) + near_zero))


def _at_best_steps(
    up: Array, down: Array, y: Array, steps: Array, epsilon: float
) -> tuple[Array, Array, Array]:
    """Each output's slope, its error and its step.

    `up` and `down` hold how far each output moved, with a row for each step, longest first.
    """
    ratio = steps[0] / steps[1]
    steps = steps[:, None]
    central = (up - down) / (2 * steps)
    # The right slope minus the left one. On a curve it shrinks with the step; at a kink it stays.
    gap = (up + down) / steps
    if epsilon > FLOAT64_EPSILON:
        # float32 needs long steps, whose error grows as the square of the step. This sum of two
        # neighbouring steps cancels that error (Richardson extrapolation).
        central = (ratio**2 * central[1:] - central[:-1]) / (ratio**2 - 1)
        up, down, gap, steps = up[1:], down[1:], gap[1:], steps[1:]
    # With exact numbers and a smooth function, both terms would be near zero.
    disagreement = abs(central[:-1] - central[1:]) + abs(gap[:-1] / ratio - gap[1:])

    # Each step was compared with the one before it, so the first has no estimate.
    central, steps = central[1:], steps[1:]
    unmoved = (up[1:] == 0) & (down[1:] == 0)

    # Rounding adds the same noise to f at every step, so each shorter step is a sample of it.
    # The noise at a step is the largest sample from there to the shortest step.
    noise = np.maximum.accumulate((disagreement * steps)[::-1])[::-1]
    noise += epsilon * (abs(y) + abs(central) + unmoved)
    error = np.where(np.isfinite(noise), noise / steps, np.inf)

    # The two shortest steps have too few samples of the noise.
    central, error = central[:-2], error[:-2]

    best_step = error.argmin(axis=0)
    value = central[best_step, np.arange(y.size)]
    least_error = error[best_step, np.arange(y.size)]

    # Steps that each have a small error may still disagree, as on (x + 10¹¹) − 10¹¹ + x.
    is_precise = error < 0.1 * abs(central)
    conflict = np.where(is_precise, abs(central - value) - 3 * error, 0)
    return value, np.maximum(least_error, conflict.max(axis=0)), steps[best_step, 0]


def has_finite_slopes(
    f: FlatFunction, x: Array, y: Array, direction: Array, epsilon: float
) -> bool:
    """Whether every output has a finite slope on both sides, as |x| has at 0 and √x has not."""

    def steepness(step: float) -> Array:
        rise = abs(f(x + step * direction) - y) + abs(f(x - step * direction) - y)
        return np.asarray(rise / step)

    short_step = max(1e-8, 100 * epsilon)
    long, short = steepness(1000 * short_step), steepness(short_step)
    return bool(np.all(np.isfinite(long) & (short <= 2 * long + 1e-6 * abs(y))))


def nan_outside_domain(f: FlatFunction, y: Array) -> FlatFunction:
    """A step may lead where `f` raises, or gives another shape than `y`. It has no slope there."""

    def guarded(x: Array) -> Array:
        try:
            moved = f(x)
        except (ValueError, ArithmeticError, IndexError, AssertionError):
            return np.full(y.shape, np.nan)
        if moved.shape != y.shape:
            return np.full(y.shape, np.nan)
        return moved

    return guarded
