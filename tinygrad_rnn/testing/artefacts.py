"""Telling a wrong gradient from a mismatch that is nobody's fault, in a graph of several ops.

Right rules can add up to a slope that finite differences do not see: through overflow, rounding,
chaos, or a kink that happens to look smooth along one direction. Those are numerical artefacts.

Right rules can also add up to a wrong gradient. relu(x) − relu(−x) is just x, with slope 1. But at
0 each relu is at its kink, where its rule gives 0. The kinks cancel in the value, and the gradient
is wrong. That is a fault.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.testing.comparison import GradientClaim, Mismatch, along, random_signs, scale_of
from tinygrad_rnn.testing.computation import Restriction
from tinygrad_rnn.testing.flat import flatten, unflatten

TINY_STEP = 1e-10
NEAR_OVERFLOW = 1e250
RANDOM_PROBES = 24

KINKS_CANCEL = (
    "kinks cancel here. The function is smooth, but an op in it, such as relu, abs or where, is "
    "exactly at its kink. Write it without those, or make them all take the same side."
)


def claim_allowing_artefacts(restriction: Restriction) -> GradientClaim:
    claim = restriction.claim()
    claim.is_numerical_artefact = partial(is_numerical_artefact, restriction)
    return claim


def is_numerical_artefact(restriction: Restriction, mismatch: Mismatch) -> bool:
    gradients = restriction.node_gradients(mismatch.x, mismatch.upstream)
    if np.isnan(mismatch.claimed):
        # A gradient that explodes past the largest float is no fault of the rules.
        return any(np.any(np.isfinite(g) & (abs(g) > NEAR_OVERFLOW)) for g in gradients.values())

    # What passes through a huge value is rounded away, as in (x + 10¹⁷) − 10¹⁷. So is what is
    # added to a huge gradient, as in 10¹⁷ (x − x) + x.
    rounding = 0.0
    for node, gradient in gradients.items():
        size = 1e4 * abs(node.value) + 10 * abs(mismatch.direction).max()
        rounding += np.finfo(node.dtype).eps * np.nansum(abs(gradient) * size)
    if mismatch.gap < rounding:
        return True

    if persists_nearby(restriction.claim(), mismatch, TINY_STEP):
        return False
    return not kinks_cancel(restriction, mismatch)


def persists_nearby(claim: GradientClaim, mismatch: Mismatch, tiny_step: float) -> bool:
    """A cut graph is wrong in the same way a tiny step away. Chaos and kinks are not."""
    for step in (-tiny_step, tiny_step):
        nearby = mismatch.x + step * mismatch.direction
        claimed = along(_gradient_at(claim, nearby, mismatch.upstream), mismatch.direction)
        is_the_same = abs(claimed - mismatch.claimed) < 0.1 * mismatch.gap
        if not is_the_same:
            return False
    return True


def kinks_cancel(restriction: Restriction, mismatch: Mismatch) -> bool:
    """Whether the gradient of the group is wrong at this very point alone."""
    computation = restriction.computation
    whole = Restriction(computation, computation.variables).claim()
    x = _among_all_variables(restriction, mismatch.x, whole.x)
    direction = _among_all_variables(restriction, mismatch.direction, np.zeros(x.size))
    return is_right_on_every_side(whole, mismatch._replace(x=x, direction=direction), TINY_STEP)


def is_right_on_every_side(whole: GradientClaim, mismatch: Mismatch, tiny_step: float) -> bool:
    """Whether the gradient is right a tiny step away from the mismatch, in any direction.

    Where the whole function has a kink, its gradient differs from one side to another. `whole`
    moves all the variables, since a function may have a kink that no one variable shows alone.
    """
    x, direction = mismatch.x, mismatch.direction
    for probe in _probes(whole, mismatch, tiny_step):
        for step in (-tiny_step, tiny_step):
            gradient = _gradient_at(whole, x + step * probe, mismatch.upstream)
            is_right = abs(along(gradient, direction) - mismatch.measured) < 0.01 * mismatch.gap
            if not is_right:
                return False
    return True


def _probes(claim: GradientClaim, mismatch: Mismatch, tiny_step: float) -> Iterator[Array]:
    """Directions in which to look for a side of x that has another gradient."""
    x, direction, upstream = mismatch.x, mismatch.direction, mismatch.upstream
    scale = scale_of(x)
    rng = np.random.default_rng(0)
    for _ in range(RANDOM_PROBES):
        yield scale * random_signs(x.size, rng)

    # Random directions miss a narrow side, such as that of max(min(x), 0) where all of x is
    # positive. If the gradient at x has a share of that side's gradient, it points there.
    beside = _gradient_at(claim, x + tiny_step * direction, upstream)
    jump = np.nan_to_num(claim.gradient(x, upstream) - beside)
    if jump.any():
        # The small random part breaks the ties that the jump alone would keep.
        yield jump / abs(jump).max() * scale.max() + 1e-3 * scale * random_signs(x.size, rng)


def _gradient_at(claim: GradientClaim, x: Array, upstream: Array) -> Array:
    """The claimed gradient, or NaN outside the function's domain."""
    if np.isfinite(along(claim.function(x), upstream)):
        return claim.gradient(x, upstream)
    return np.full(x.size, np.nan)


def _among_all_variables(restriction: Restriction, of_group: Array, of_all: Array) -> Array:
    """The flat vector `of_all`, with the elements of the restriction's group replaced."""
    variables, group = restriction.computation.variables, restriction.group
    parts = dict(zip(variables, unflatten(of_all, [v.shape for v in variables]), strict=True))
    parts.update(zip(group, unflatten(of_group, [v.shape for v in group]), strict=True))
    return flatten(list(parts.values()))
