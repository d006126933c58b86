"""A call in PyTorch or JAX, as claims that `compare` can test."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.testing.artefacts import TINY_STEP, is_right_on_every_side, persists_nearby
from tinygrad_rnn.testing.comparison import GradientClaim, Mismatch, along, random_signs, scale_of
from tinygrad_rnn.testing.differences import central_difference
from tinygrad_rnn.testing.flat import flatten, unflatten
from tinygrad_rnn.testing.frameworks.interface import Call, Gradients

LONG_STEPS = (0.01, 0.03)


class BackwardRaised(Exception):
    """The forward pass ran, and the backward pass raised the error that is this one's cause."""


class Point:
    """A call at one set of values. A variable's `number` is its index among them."""

    def __init__(self, call: Call, values: list[Array], epsilon: float, cautious: bool) -> None:
        self.call = call
        self.cautious = cautious  # Whether a mismatch counts only if long steps confirm it.
        self.values = values
        self.epsilon = epsilon  # The precision of the floats that the call computes in.
        self.tiny_step = max(TINY_STEP, 20 * epsilon)  # Rounding does not undo a step this long.
        outputs = call.outputs(values)
        self.output_shapes = [output.shape for output in outputs]
        self.y = flatten(outputs)

    def at(self, values: list[Array]) -> Point:
        return Point(self.call, values, self.epsilon, self.cautious)

    def claim(self, numbers: Sequence[int]) -> GradientClaim:
        """The claim that the backward pass gives the gradient of these variables."""
        x = flatten([self.values[number] for number in numbers])
        function, gradient = partial(self._function, numbers), partial(self._gradient, numbers)
        # The values inside the function are not known. A large one, or one in float32, rounds a
        # small slope away: 1000 tanh(x) − 1000 is exactly flat at x = 18.
        hidden_slope = max(1e-6, 1000 * self.epsilon)
        return GradientClaim(
            x, self.y, function, gradient, self.epsilon, self.epsilon, hidden_slope
        )

    def whole_claim(self) -> GradientClaim:
        return self.claim(range(len(self.values)))

    def claim_allowing_artefacts(self, number: int) -> GradientClaim:
        claim = self.claim([number])

        def is_artefact(mismatch: Mismatch) -> bool:
            if np.isnan(mismatch.claimed):
                return False
            if self.is_refuted_by_long_steps(claim, mismatch):
                return True
            if persists_nearby(claim, mismatch, self.tiny_step):
                return False
            return not self.is_wrong_only_here(number, mismatch)

        return replace(claim, is_numerical_artefact=is_artefact)

    def is_refuted_by_long_steps(self, claim: GradientClaim, mismatch: Mismatch) -> bool:
        """A function that loses digits, as log(1 − σ(30)) does, is flat under the short steps."""
        x, direction = mismatch.x, mismatch.direction
        slopes = [central_difference(claim.function, x, direction, step) for step in LONG_STEPS]
        long = np.array([along(slope, mismatch.upstream) for slope in slopes])
        if self.cautious:
            return not np.all(abs(long - mismatch.measured) < 0.2 * mismatch.gap)
        return bool(np.all(abs(long - mismatch.claimed) < 0.3 * mismatch.gap))

    def is_wrong_only_here(self, number: int, mismatch: Mismatch) -> bool:
        """Whether the function is smooth, and its gradient right on every side of the mismatch."""
        x = flatten(self._values_with([number], mismatch.x))
        directions = [np.zeros(value.shape) for value in self.values]
        directions[number] = mismatch.direction
        among_all = mismatch._replace(x=x, direction=flatten(directions))
        return is_right_on_every_side(self.whole_claim(), among_all, self.tiny_step)

    def _values_with(self, numbers: Sequence[int], x: Array) -> list[Array]:
        values = list(self.values)
        parts = unflatten(x, [values[number].shape for number in numbers])
        for number, part in zip(numbers, parts, strict=True):
            values[number] = part
        return values

    def _function(self, numbers: Sequence[int], x: Array) -> Array:
        outputs = self._outputs_in_domain(self._values_with(numbers, x))
        if outputs is None:
            return np.full(self.y.shape, np.nan)
        return flatten(outputs)

    def _outputs_in_domain(self, values: list[Array]) -> list[Array] | None:
        """None where a step has led the function to raise, or to give other shapes."""
        try:
            outputs = self.call.outputs(values)
        except Exception:
            return None
        if [output.shape for output in outputs] != self.output_shapes:
            return None
        return outputs

    def _gradient(self, numbers: Sequence[int], x: Array, upstream: Array) -> Array:
        values = self._values_with(numbers, x)
        try:
            found = self.call.gradients(values, unflatten(upstream, self.output_shapes))
        except Exception as error:
            if self._outputs_in_domain(values) is None:
                return np.full(x.size, np.nan)
            raise BackwardRaised from error
        gradients = _with_zeros(found, values)
        return flatten([gradients[number] for number in numbers])


def _with_zeros(gradients: Gradients, like: Sequence[Array]) -> list[Array]:
    pairs = zip(gradients, like, strict=True)
    return [np.zeros(value.shape) if gradient is None else gradient for gradient, value in pairs]


class Ties:
    """The variables as a function of their distinct values, so that equal elements move together.

    max(a, b) has a kink where a = b, so neither a nor b has a slope there. But while both move
    together there is no kink, and the slope is 1. However a rule shares the gradient between them,
    the shares must add up to that slope.
    """

    def __init__(self, point: Point) -> None:
        self.point = point
        self.whole = point.whole_claim()
        # Element i of the variables holds `distinct[groups[i]]`.
        self.distinct, self.groups = np.unique(self.whole.x, return_inverse=True)

    def exist(self) -> bool:
        return self.distinct.size < self.groups.size

    def claim(self, rng: np.random.Generator) -> GradientClaim:
        """It stands beside the point, where the ties remain and any other kink is left behind."""
        step = 1e-3 * scale_of(self.distinct) * random_signs(self.distinct.size, rng)
        x = self.distinct + np.copysign(step, self.distinct)

        def function(x: Array) -> Array:
            return self.whole.function(x[self.groups])

        def gradient(x: Array, upstream: Array) -> Array:
            return np.bincount(self.groups, self.whole.gradient(x[self.groups], upstream))

        claim = replace(self.whole, x=x, y=function(x), function=function, gradient=gradient)
        return replace(claim, is_numerical_artefact=partial(self._is_artefact, claim))

    def _is_artefact(self, claim: GradientClaim, mismatch: Mismatch) -> bool:
        if np.isnan(mismatch.claimed):
            return True  # A share may be infinite, as in √|a − b|.
        # Large shares may cancel in their sum, which then holds only their rounding errors.
        shares = self.whole.gradient(mismatch.x[self.groups], mismatch.upstream)
        rounding = 100 * claim.epsilon * np.nansum(abs(shares * mismatch.direction[self.groups]))
        if mismatch.gap < rounding or self.point.is_refuted_by_long_steps(claim, mismatch):
            return True
        return not persists_nearby(claim, mismatch, self.point.tiny_step)
