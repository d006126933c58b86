"""From "something is wrong" to one element, its two values, and a guess at the slip."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.testing.comparison import PRECISION, SAFETY, Claim, Mismatch, along, random_signs

Gradient = Callable[[Array, Array], Array]


class Part(NamedTuple):
    """One of the arrays that a flat array was joined from."""

    label: str
    shape: tuple[int, ...]


class Finding(NamedTuple):
    part: int  # the input that holds the wrong element
    lines: list[str]
    hint: str | None


def flatten(arrays: Sequence[Array]) -> Array:
    flat = [array.ravel() for array in arrays]
    joined = flat[0] if len(flat) == 1 else np.concatenate([np.zeros(0), *flat])
    return joined.astype(np.float64, copy=False)


def unflatten(flat: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    arrays, start = [], 0
    for shape in shapes:
        arrays.append(flat[start : (start := start + prod(shape))].reshape(shape))
    return arrays


def diagnose(
    claim: Claim,
    mismatch: Mismatch,
    inputs: Sequence[Part],
    outputs: Sequence[Part],
    source: str,
    repairs: Mapping[str, Gradient] = {},
) -> Finding:
    """`source` is who made the claim. `repairs` are other gradients to try, each under its hint."""
    x = mismatch.x
    i = _worst_input(claim, mismatch)
    scale = abs(mismatch.direction[i])
    found = claim.slopes(x, scale * _unit(x.size, i))
    column, error = (np.where(found.trusted, part / scale, 0) for part in found)

    def excess(upstream: Array) -> float:
        claimed, measured = claim.gradient(x, upstream)[i], upstream @ column
        allowed = SAFETY * abs(upstream) @ error + PRECISION * abs(measured)
        return float(np.nan_to_num(abs(claimed - measured) - allowed, nan=np.inf))

    # One entry of the Jacobian is the easiest to read, if a single entry shows the fault.
    upstream = mismatch.upstream * found.trusted
    j = int(abs(upstream * column).argmax())
    if excess(_unit(column.size, j)) <= 0:
        j = _bisect(np.arange(column.size), lambda some: excess(_only(upstream, some)))
    part, element = _element(i, inputs)
    entry = f"∂ {_element(j, outputs)[1]} / ∂ {element}"
    readings = [
        (entry, _unit(column.size, j)),
        (f"{entry}, times an upstream gradient of 2", 2 * _unit(column.size, j)),
        (f"the gradient of {element}, for a random upstream gradient", upstream),
    ]
    what, upstream = next((r for r in readings if excess(r[1]) > 0), readings[-1])
    measured = f"{upstream @ column: .8g}" if found.trusted.any() else " a kink with finite slopes"
    where = f"{element} = {x[i]:.8g}" + ", moved just off a kink" * (x is not claim.x)
    lines = [
        f"  element:            {what}",
        f"  at:                 {where}",
        f"  {source + ':':19}{claim.gradient(x, upstream)[i]: .8g}",
        f"  finite differences:{measured}",
    ]
    return Finding(part, lines, _hint(claim, mismatch, inputs, repairs))


def _worst_input(claim: Claim, mismatch: Mismatch) -> int:
    moved = np.flatnonzero(mismatch.direction)
    if np.isnan(mismatch.claimed):
        return int(moved[0])
    gradient = claim.gradient(mismatch.x, mismatch.upstream)

    def difference(some: Array) -> float:
        claimed, measured = _both(claim, mismatch, gradient, _only(mismatch.direction, some))
        return abs(claimed - measured)

    return _bisect(moved, difference)


def _both(claim: Claim, at: Mismatch, gradient: Array, direction: Array) -> tuple[float, float]:
    """uᵀJ v as claimed and as measured."""
    return along(gradient, direction), along(claim.slopes(at.x, direction).value, at.upstream)


def _bisect(indices: Array, badness: Callable[[Array], float]) -> int:
    """Keep the worse half until one index is left."""
    while len(indices) > 1:
        indices = max(np.array_split(indices, 2), key=badness)
    return int(indices[0])


def _hint(
    claim: Claim, mismatch: Mismatch, inputs: Sequence[Part], repairs: Mapping[str, Gradient]
) -> str | None:
    x, upstream = mismatch.x, mismatch.upstream
    if np.isnan(mismatch.claimed):
        return "the slope is finite. Look for 0 / 0 or 0 · ∞, also in a branch that `where` drops."
    gradient = claim.gradient(x, upstream)
    if not gradient.any():
        return "the gradient is zero everywhere, but the output does change."
    if np.array_equal(gradient, claim.gradient(x, 2 * upstream)):
        return "the upstream gradient is ignored. Multiply by it: that is the chain rule."

    rng = np.random.default_rng(0)
    directions = np.array([mismatch.direction * random_signs(x.size, rng) for _ in range(3)])
    claimed, measured = np.transpose([_both(claim, mismatch, gradient, v) for v in directions])

    def fits(values: Array) -> bool:
        return bool(abs(values - measured).max() < 1e-3 * abs(claimed - measured).max())

    if fits(-claimed):
        return "the sign is flipped."
    shape = inputs[0].shape
    square = len(inputs) == 1 and len(shape) > 1 and shape[-1] == shape[-2]
    if square and fits(directions @ gradient.reshape(shape).mT.ravel()):
        return "the gradient is transposed."
    for hint, repaired in repairs.items():
        if fits(directions @ repaired(x, upstream)):
            return hint
    factor = claimed @ measured / (measured @ measured)
    if x.size > 1 and fits(claimed / factor):  # a single number is always off by some factor
        return f"every element is off by a constant factor: it is {factor:.6g} times the true one."
    if x.size == 1 and np.isfinite(factor):
        return f"it is {factor:.6g} times the true value; a constant factor may be missing."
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


def printable(text: object, limit: int = 200) -> str:
    """Users' text on one line, with no control codes."""
    shown = "".join(c if c.isprintable() else " " for c in str(text))
    return shown if len(shown) <= limit else f"{shown[:limit]}…"
