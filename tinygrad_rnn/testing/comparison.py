"""Deciding whether a claimed gradient is right.

With J the Jacobian, a backward pass gives uᵀJ for any upstream gradient u, and a finite difference
gives J v for any direction v. Both lead to the one number uᵀJ v. If the claimed J is wrong
anywhere, random u and v almost surely show it, in a few calls however many elements there are.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.linalg import norm

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.testing.differences import (
    FLOAT64_EPSILON,
    FlatFunction,
    Slopes,
    has_finite_slopes,
    measure_slopes,
)

FlatGradient: TypeAlias = Callable[[Array, Array], Array]  # From x and u to uᵀJ.

PRECISION = 1e-6  # A smaller relative error is no fault.
SAFETY = 10  # Nor is an error within this many times the finite difference's own error.
USUAL_STEP = 1e-6


@dataclass
class GradientClaim:
    """A function of a flat vector, a point `x` with its output `y`, and the claimed gradient."""

    x: Array
    y: Array
    function: FlatFunction
    gradient: FlatGradient
    epsilon: float = FLOAT64_EPSILON  # The precision of the floats that `function` computes in.
    gradient_epsilon: float = FLOAT64_EPSILON  # The same for `gradient`.
    hidden_slope: float = 0  # Rounding inside `function` may make a slope this small vanish.
    movable: bool = True  # Whether `gradient` is known at other points than `x`.
    is_numerical_artefact: Callable[[Mismatch], bool] = lambda mismatch: False

    def slopes(self, x: Array, direction: Array) -> Slopes:
        return measure_slopes(self.function, x, self.output_at(x), direction, self.epsilon)

    def output_at(self, x: Array) -> Array:
        return self.y if x is self.x else self.function(x)


class Mismatch(NamedTuple):
    """The evidence against a claim: at `x`, the two values of uᵀJ v differ.

    Both values are NaN where the claimed gradient is not finite, although the slope is.
    """

    x: Array
    upstream: Array
    direction: Array
    claimed: float
    measured: float

    @property
    def gap(self) -> float:
        return abs(self.claimed - self.measured)


class Verdict(Enum):
    RIGHT = "the two agree"
    RIGHT_NEARBY = "there is no slope at this point, and just beside it the two agree"
    FLAT = "both are too near zero to compare"
    UNKNOWN = "finite differences can tell nothing here"


def compare(claim: GradientClaim, rng: np.random.Generator) -> Verdict | Mismatch:
    if not claim.x.size or not claim.y.size:
        claim.gradient(claim.x, np.ones(claim.y.size))  # The rule must still run without an error.
        return Verdict.UNKNOWN
    scale = scale_of(claim.x)
    direction = scale * random_signs(claim.x.size, rng)
    weights = random_signs(claim.y.size, rng)
    if claim.epsilon == FLOAT64_EPSILON and _agrees_at_usual_step(claim, direction, weights):
        return Verdict.RIGHT
    verdict = _compare_at_best_steps(claim, claim.x, direction, weights)
    if verdict is not Verdict.UNKNOWN or not claim.movable:
        return verdict

    # The point may be a kink, so try again beside it. Moving away from 0 keeps each sign.
    beside = claim.x + np.copysign(1e-3 * scale * rng.random(claim.x.size), claim.x)
    verdict = _compare_at_best_steps(claim, beside, direction, weights)
    if verdict is Verdict.RIGHT:
        return Verdict.RIGHT_NEARBY
    return verdict


def scale_of(x: Array) -> Array:
    """How far a step of 1 moves each element: more if it is large, and not at all if infinite."""
    return np.where(np.isfinite(x), np.maximum(abs(x), 1), 0)


def random_signs(size: int, rng: np.random.Generator) -> Array:
    """Numbers of either sign from ½ to 1: none is so small that its element goes untested."""
    draws = rng.random(size) - 0.5
    return draws + np.copysign(0.5, draws)


def along(gradient: Array, direction: Array) -> float:
    """gradient · direction, over the elements that move."""
    return float(np.where(direction == 0, 0, gradient) @ direction)


def _agrees_at_usual_step(claim: GradientClaim, direction: Array, weights: Array) -> bool:
    """A quick test that most right gradients pass. Failing it does not prove a gradient wrong."""
    up = claim.function(claim.x + USUAL_STEP * direction)
    down = claim.function(claim.x - USUAL_STEP * direction)
    slope = (up - down) / (2 * USUAL_STEP)

    # Each output is divided by its size, so that a large one cannot hide a small one.
    size = abs(slope) + 1e-3 * abs(claim.y)
    upstream = weights / np.where(size == 0, 1, size)
    if size.size > 1000:  # Among so many outputs, the step takes a few across a kink.
        crosses_a_kink = abs(up + down - 2 * claim.y) > 1e-8 * size
        if crosses_a_kink.mean() < 1e-3:
            upstream[crosses_a_kink] = 0

    terms = upstream * slope
    allowed = PRECISION * norm(terms)
    if not np.isfinite(allowed):
        return False
    claimed = claim.gradient(claim.x, upstream) @ direction
    return bool(abs(claimed - terms.sum()) <= allowed)


def _compare_at_best_steps(
    claim: GradientClaim, x: Array, direction: Array, weights: Array
) -> Verdict | Mismatch:
    # A gradient that is NaN or infinite is wrong where the function's slope is finite.
    y = claim.output_at(x)
    upstream = np.where(np.isfinite(y), weights / (abs(y) + 1), 0)
    non_finite = ~np.isfinite(claim.gradient(x, upstream)) & (direction != 0)
    suspect = np.where(non_finite, direction, 0)
    if non_finite.any() and has_finite_slopes(claim.function, x, y, suspect, claim.epsilon):
        mismatch = Mismatch(x, upstream, suspect, np.nan, np.nan)
        if not claim.is_numerical_artefact(mismatch):
            return mismatch

    direction = np.where(non_finite, 0, direction)
    slopes = claim.slopes(x, direction)
    if not direction.any() or not slopes.trusted.any():
        return Verdict.UNKNOWN
    return _compare_slopes(claim, x, direction, weights, slopes)


def _compare_slopes(
    claim: GradientClaim, x: Array, direction: Array, weights: Array, slopes: Slopes
) -> Verdict | Mismatch:
    """Compare the claim with the measured slopes, on the outputs where those can be trusted."""
    slope = np.where(slopes.trusted, slopes.value, 0)
    slope_error = np.where(slopes.trusted, slopes.error, 0)
    epsilon = max(claim.epsilon, claim.gradient_epsilon)
    error = slope_error + epsilon * abs(direction).max()  # Rules round too: 1 − σ(40) is 0.
    error += np.where(abs(slope) < 1e-10, claim.hidden_slope * abs(direction).max(), 0)
    precision = max(PRECISION, 1000 * claim.gradient_epsilon)
    weights = np.where(slopes.trusted, weights / (abs(slope) + 1e5 * error), 0)

    def both_values(upstream: Array) -> Mismatch:
        claimed = along(claim.gradient(x, upstream), direction)
        return Mismatch(x, upstream, direction, claimed, float(upstream @ slope))

    def differ(values: Mismatch, norm_order: int) -> bool:
        allowed = norm(values.upstream * (SAFETY * error + precision * abs(slope)), norm_order)
        return bool(np.isfinite(values.gap) and values.gap > allowed)

    # With random signs, errors add up as a root of squares. With the slopes' own signs they add
    # up in full, and so does a small constant factor, which chance could otherwise cancel.
    for upstream, norm_order in [(weights, 2), (np.copysign(weights, slope), 1)]:
        values = both_values(upstream)
        if not differ(values, norm_order):
            continue
        # A huge weight can round a small one away, so the difference must also show among weights
        # that are within a factor of 10⁶ of each other.
        bands = np.log10(abs(upstream) / abs(upstream).max()) // -6
        for band in np.unique(bands[slopes.trusted]):
            mismatch = both_values(np.where(bands == band, upstream, 0))
            if differ(mismatch, norm_order):
                return Verdict.UNKNOWN if claim.is_numerical_artefact(mismatch) else mismatch
        return Verdict.UNKNOWN
    return _verdict_within_error(values, slope_error)


def _verdict_within_error(values: Mismatch, slope_error: Array) -> Verdict:
    """Two values that are equal within their errors may still be too small to mean anything."""
    size = abs(values.measured)
    if not np.isfinite(values.gap):
        return Verdict.UNKNOWN
    if values.gap <= 1e-2 * size:
        return Verdict.RIGHT
    if norm(values.upstream * slope_error, 1) < 1e-3 * size:
        return Verdict.UNKNOWN  # They do differ, but by less than a rule may round.
    if values.claimed == 0:
        return Verdict.RIGHT
    return Verdict.FLAT
