"""Is a claimed gradient right?

With J the Jacobian, a backward pass gives uᵀJ for any upstream gradient u, and a finite difference
gives J v for any direction v. Both lead to the one number uᵀJ v. If the claimed J is wrong
anywhere, random u and v all but surely show it, in a few calls however many elements there are.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.testing.differences import EPSILON, Function, Slopes, has_finite_slopes, slopes

PRECISION = 1e-6  # a smaller relative error is no fault
SAFETY = 10  # nor is one within this many times the finite difference's own error


@dataclass
class Claim:
    """A function of a flat array, the point `x` to test at, and the gradient that is claimed."""

    x: Array
    y: Array
    function: Function
    gradient: Callable[[Array, Array], Array]  # (x, upstream) ↦ upstreamᵀ J
    epsilon: float = EPSILON
    movable: bool = True  # whether `gradient` is known at other points than x
    excuses: Callable[[Mismatch], bool] = lambda mismatch: False

    def slopes(self, x: Array, direction: Array) -> Slopes:
        return slopes(self.function, x, self.value(x), direction, self.epsilon)

    def value(self, x: Array) -> Array:
        return self.y if x is self.x else self.function(x)


class Mismatch(NamedTuple):
    """The evidence against a claim: at `x`, the two values of uᵀJ v differ."""

    x: Array
    upstream: Array
    direction: Array
    claimed: float
    measured: float


class Verdict(Enum):
    RIGHT = "the two agree"
    FLAT = "both are too near zero to compare"
    UNKNOWN = "finite differences can tell nothing here"


def compare(claim: Claim, rng: np.random.Generator) -> Verdict | Mismatch:
    if not claim.x.size or not claim.y.size:
        claim.gradient(claim.x, np.ones(claim.y.size))  # it must still run
        return Verdict.UNKNOWN
    scale = np.where(np.isfinite(claim.x), np.maximum(abs(claim.x), 1), 0)
    direction = scale * random_signs(claim.x.size, rng)
    weights = random_signs(claim.y.size, rng)
    if _agrees_at_once(claim, direction, weights):
        return Verdict.RIGHT
    verdict = _compare_with_care(claim, claim.x, direction, weights)
    if verdict is Verdict.UNKNOWN and claim.movable:  # perhaps a kink, so step off it
        beside = claim.x + np.copysign(1e-3 * scale * rng.random(claim.x.size), claim.x)
        verdict = _compare_with_care(claim, beside, direction, weights)
    return verdict


def random_signs(size: int, rng: np.random.Generator) -> Array:
    """Numbers of either sign from ½ to 1: none is so small that its element goes untested."""
    draws = rng.random(size) - 0.5
    return draws + np.copysign(0.5, draws)


def along(gradient: Array, direction: Array) -> float:
    """gradient · direction, over the elements that move."""
    return float(np.where(direction == 0, 0, gradient) @ direction)


def _agrees_at_once(claim: Claim, direction: Array, weights: Array) -> bool:
    """One usual step. It can only acquit, and for most right gradients it does."""
    step = 1e-6 * direction
    up, down = claim.function(claim.x + step), claim.function(claim.x - step)
    slope = (up - down) / 2e-6
    # Dividing by its size gives each output the same say, so a large one cannot hide a small one.
    size = abs(slope) + 1e-3 * abs(claim.y)
    upstream = weights / (size + (size == 0))
    if size.size > 1000:  # among so many, a few will lie across a kink
        kinked = abs(up + down - 2 * claim.y) > 1e-8 * size
        upstream[kinked & (kinked.mean() < 1e-3)] = 0
    terms = upstream * slope
    spread = norm(terms)
    if not np.isfinite(spread):
        return False
    return bool(
        abs(claim.gradient(claim.x, upstream) @ direction - terms.sum()) <= PRECISION * spread
    )


def _compare_with_care(
    claim: Claim, x: Array, direction: Array, weights: Array
) -> Verdict | Mismatch:
    y = claim.value(x)
    upstream = np.where(np.isfinite(y), weights / (abs(y) + 1), 0)
    broken = ~np.isfinite(claim.gradient(x, upstream)) & (direction != 0)
    if broken.any() and has_finite_slopes(claim.function, x, y, direction * broken):
        mismatch = Mismatch(x, upstream, direction * broken, np.nan, np.nan)
        if not claim.excuses(mismatch):
            return mismatch
    direction = direction * ~broken

    found = claim.slopes(x, direction)
    if not direction.any() or not found.trusted.any():
        return Verdict.UNKNOWN
    slope, own_error, _ = (np.where(found.trusted, part, 0) for part in found)
    error = own_error + claim.epsilon * abs(direction).max()  # a rule rounds too: 1 − σ(40) is 0
    weights = np.where(found.trusted, weights / (abs(slope) + 1e5 * error), 0)

    def both(upstream: Array) -> Mismatch:
        claimed = along(claim.gradient(x, upstream), direction)
        return Mismatch(x, upstream, direction, claimed, float(upstream @ slope))

    def too_far(pair: Mismatch, power: int) -> bool:
        allowed = pair.upstream * (SAFETY * error + PRECISION * abs(slope))
        return bool(norm(allowed, power) < abs(pair.claimed - pair.measured) < np.inf)

    # With random signs, errors add up as a root of squares. With the slopes' own signs they add
    # up in full, and so does a small constant factor, which chance could otherwise cancel.
    for upstream, power in ((weights, 2), (np.copysign(weights, slope), 1)):
        if too_far(pair := both(upstream), power):
            # A huge weight can round a small one away, so it must also show among like weights.
            bands = np.log10(abs(upstream) / abs(upstream).max()) // -6
            for band in np.unique(bands[found.trusted]):
                if too_far(alike := both(upstream * (bands == band)), power):
                    return Verdict.UNKNOWN if claim.excuses(alike) else alike
            return Verdict.UNKNOWN

    difference, spread = abs(pair.claimed - pair.measured), abs(pair.measured)
    if not np.isfinite(difference):
        return Verdict.UNKNOWN
    if difference <= 1e-2 * spread:
        return Verdict.RIGHT
    if norm(upstream * own_error, 1) < 1e-3 * spread:  # they differ, by less than a rule may round
        return Verdict.UNKNOWN
    return Verdict.FLAT if pair.claimed else Verdict.RIGHT
