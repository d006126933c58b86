"""From "something is wrong" to one element, its two values, and a guess at the slip."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.formulas import printable
from tinygrad_rnn.testing.comparison import PRECISION, SAFETY, Claim, Mismatch, along, random_signs
from tinygrad_rnn.testing.differences import central_difference

Gradient = Callable[[Array, Array], Array]


class Part(NamedTuple):
    """One of the arrays that a flat array was joined from."""

    label: str
    shape: tuple[int, ...]


def flatten(arrays: Sequence[Array]) -> Array:
    flat = [array.ravel() for array in arrays]
    joined = flat[0] if len(flat) == 1 else np.concatenate([np.zeros(0), *flat])
    return joined.astype(np.float64, copy=False)


def unflatten(flat: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    arrays, start = [], 0
    for shape in shapes:
        arrays.append(flat[start : (start := start + prod(shape))].reshape(shape))
    return arrays


def locate(
    claim: Claim, mismatch: Mismatch, inputs: Sequence[Part], outputs: Sequence[Part], source: str
) -> tuple[int, list[str]]:
    """Which input holds a wrong element, and lines that show it. `source` made the claim."""
    x = mismatch.x
    i = _worst_input(claim, mismatch)
    scale = abs(mismatch.direction[i])
    found = claim.slopes(x, scale * _unit(x.size, i))
    usable = found.trusted if found.trusted.any() else np.isfinite(found.value)
    column, error, _ = (np.where(usable, part / scale, 0) for part in found)

    def excess(upstream: Array) -> float:
        claimed, measured = claim.gradient(x, upstream)[i], upstream @ column
        allowed = SAFETY * abs(upstream) @ error + PRECISION * abs(measured)
        return float(np.nan_to_num(abs(claimed - measured) - allowed, nan=np.inf))

    # One entry of the Jacobian is the easiest to read, if a single entry shows the fault.
    upstream = mismatch.upstream * usable
    j = int(np.where(usable, abs(upstream * column), -1).argmax())
    if excess(_unit(column.size, j)) <= 0 and usable.any():
        j = _bisect(np.flatnonzero(usable), lambda some: excess(_only(upstream, some)))
    part, element = _element(i, inputs)
    entry = f"∂ {_element(j, outputs)[1]} / ∂ {element}"
    readings = [
        (entry, _unit(column.size, j)),
        (f"{entry}, times an upstream gradient of 2", 2 * _unit(column.size, j)),
        (f"the gradient of {element}, for a random upstream gradient", upstream),
    ]
    what, upstream = next((r for r in readings if excess(r[1]) > 0), readings[-1])
    where = f"{element} = {x[i]:.8g}" + ", moved just off a kink" * (x is not claim.x)
    return part, [
        row("element", what),
        row("at", where),
        row(source, f"{claim.gradient(x, upstream)[i]:.8g}"),
        row("finite differences", f"{upstream @ column:.8g}"),
    ]


def row(heading: str, text: str) -> str:
    return f"  {heading + ':':20}{text}"


def _worst_input(claim: Claim, mismatch: Mismatch) -> int:
    x, upstream, direction, claimed, _ = mismatch
    moved = np.flatnonzero(direction)
    if np.isnan(claimed):
        return int(moved[0])

    def difference(upstream: Array, gradient: Array, direction: Array, step: float) -> float:
        measured = along(central_difference(claim.function, x, direction, step), upstream)
        return float(np.nan_to_num(abs(along(gradient, direction) - measured)))

    # Keep to outputs that share their best step, and each probe takes two calls, not a ladder.
    steps = claim.slopes(x, direction).step
    shares = {step: upstream * (steps == step) for step in np.unique(steps[upstream != 0])}
    step = max(
        shares, key=lambda h: difference(shares[h], claim.gradient(x, shares[h]), direction, h)
    )
    gradient = claim.gradient(x, shares[step])
    return _bisect(
        moved, lambda some: difference(shares[step], gradient, _only(direction, some), step)
    )


def _bisect(indices: Array, badness: Callable[[Array], float]) -> int:
    """Keep the worse half until one index is left."""
    while len(indices) > 1:
        indices = max(np.array_split(indices, 2), key=badness)
    return int(indices[0])


def hint(
    claim: Claim, mismatch: Mismatch, inputs: Sequence[Part], repairs: Mapping[str, Gradient] = {}
) -> list[str]:
    """A line on the likely slip, if its pattern is plain. `repairs` are more patterns to try."""
    slip = _slip(claim, mismatch, inputs, repairs)
    return [row("hint", slip)] if slip else []


def _slip(
    claim: Claim, mismatch: Mismatch, inputs: Sequence[Part], repairs: Mapping[str, Gradient]
) -> str | None:
    x, upstream = mismatch.x, mismatch.upstream
    if np.isnan(mismatch.claimed):
        return "the slope is finite. Look for 0 / 0 or 0 · ∞, also in a branch that `where` drops."
    gradient = claim.gradient(x, upstream)
    if not gradient.any():
        return "the gradient is zero in every element, but the output does change."
    if np.array_equal(gradient, claim.gradient(x, 2 * upstream)):
        return "the upstream gradient is ignored. Multiply by it: that is the chain rule."

    rng = np.random.default_rng(0)
    others = [mismatch.direction * random_signs(x.size, rng) for _ in range(2)]
    directions = np.array([mismatch.direction, *others])
    claimed = np.array([along(gradient, v) for v in directions])
    measured = np.array(
        [mismatch.measured, *[along(claim.slopes(x, v).value, upstream) for v in others]]
    )

    def fits(values: Array) -> bool:
        return bool(abs(values - measured).max() < 1e-3 * abs(claimed - measured).max())

    if fits(-claimed):
        return "the sign is flipped."
    shape = inputs[0].shape
    square = len(inputs) == 1 and len(shape) > 1 and shape[-1] == shape[-2]
    if square and fits(directions @ gradient.reshape(shape).mT.ravel()):
        return "the gradient is transposed."
    for slip, repaired in repairs.items():
        if fits(directions @ repaired(x, upstream)):
            return slip
    factor = claimed @ measured / (measured @ measured)
    constant = fits(claimed / factor) and (claim.movable or x.size > 1)
    if constant and claim.movable:  # at one point, a single number is always off by some factor
        beside = x + np.copysign(0.01 * mismatch.direction, x)
        there = along(claim.slopes(beside, mismatch.direction).value, upstream)
        found = along(claim.gradient(beside, upstream), mismatch.direction)
        constant = abs(found - factor * there) < 1e-4 * abs(found)
    if constant:
        return f"every element is off by a constant factor: it is {factor:.6g} times the true one."
    return None


def _unit(size: int, i: int) -> Array:
    return np.eye(1, size, i).ravel()


def _only(values: Array, indices: Array) -> Array:
    kept = np.zeros_like(values)
    kept[indices] = values[indices]
    return kept


def _element(i: int, parts: Sequence[Part]) -> tuple[int, str]:
    """Which part holds flat index `i`, and the element as one would write it: `W[2, 0]`."""
    for number, (label, shape) in enumerate(parts):
        if i < prod(shape):
            index = [int(k) for k in np.unravel_index(i, shape)]
            return number, f"{label}{index or ''}"
        i -= prod(shape)
    raise IndexError(i)


def brief(text: object, limit: int = 200) -> str:
    """The start of a user's text, on one line."""
    shown = printable(" ".join(str(text).split()))
    return shown if len(shown) <= limit else f"{shown[:limit]}…"
