"""Narrowing a mismatch down to one entry of the Jacobian, by bisection."""

from collections.abc import Callable, Sequence

import numpy as np

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.testing.comparison import PRECISION, SAFETY, GradientClaim, Mismatch, along
from tinygrad_rnn.testing.diagnosis import row
from tinygrad_rnn.testing.differences import central_difference
from tinygrad_rnn.testing.flat import Part, element_at


def locate(
    claim: GradientClaim,
    mismatch: Mismatch,
    inputs: Sequence[Part],
    outputs: Sequence[Part],
    heading: str,
) -> tuple[int, list[str]]:
    """Which input holds a wrong element, and lines that show it. `heading` labels the claim."""
    x = mismatch.x
    i = worst_input(claim, mismatch)

    # Moving element i alone measures column i of the Jacobian.
    scale = abs(mismatch.direction[i])
    slopes = claim.slopes(x, scale * _unit_vector(x.size, i))
    usable = slopes.trusted if slopes.trusted.any() else np.isfinite(slopes.value)
    column = np.where(usable, slopes.value / scale, 0)
    error = np.where(usable, slopes.error / scale, 0)

    def excess(upstream: Array) -> float:
        """By how much element i of the gradient is further off than is allowed."""
        claimed = claim.gradient(x, upstream)[i]
        measured = upstream @ column
        allowed = SAFETY * abs(upstream) @ error + PRECISION * abs(measured)
        return float(np.nan_to_num(abs(claimed - measured) - allowed, nan=np.inf))

    # Try the output j that contributes most, and search for another if that one is right.
    upstream = np.where(usable, mismatch.upstream, 0)
    j = int(np.where(usable, abs(upstream * column), -1).argmax())
    if excess(_unit_vector(column.size, j)) <= 0 and usable.any():
        j = _bisect(np.flatnonzero(usable), lambda some: excess(_only(upstream, some)))

    # One entry of the Jacobian is the easiest to read, but not every fault shows in one.
    part, element = element_at(i, inputs)
    _, output_element = element_at(j, outputs)
    entry = f"∂ {output_element} / ∂ {element}"
    unit = _unit_vector(column.size, j)
    if excess(unit) > 0:
        shown, upstream = entry, unit
    elif excess(2 * unit) > 0:
        shown, upstream = f"{entry}, times an upstream gradient of 2", 2 * unit
    else:
        shown = f"the gradient of {element}, for a random upstream gradient"

    point = f"{element} = {x[i]:.8g}"
    if x is not claim.x:
        point += ", moved just off a kink"
    return part, [
        row("element", shown),
        row("at", point),
        row(heading, f"{claim.gradient(x, upstream)[i]:.8g}"),
        row("finite differences", f"{upstream @ column:.8g}"),
    ]


def worst_input(claim: GradientClaim, mismatch: Mismatch) -> int:
    """The index of an element of x whose gradient is wrong."""
    x, direction = mismatch.x, mismatch.direction
    moved = np.flatnonzero(direction)
    if np.isnan(mismatch.claimed):
        return int(moved[0])

    # If only the outputs that share one best step are used, each probe takes two calls of f.
    best_steps = claim.slopes(x, direction).step
    upstreams = {}
    gradients = {}
    for step in np.unique(best_steps[mismatch.upstream != 0]):
        upstreams[step] = np.where(best_steps == step, mismatch.upstream, 0)
        gradients[step] = claim.gradient(x, upstreams[step])

    def gap(step: float, probe: Array) -> float:
        measured = along(central_difference(claim.function, x, probe, step), upstreams[step])
        return float(np.nan_to_num(abs(along(gradients[step], probe) - measured)))

    worst_step = max(upstreams, key=lambda step: gap(step, direction))
    return _bisect(moved, lambda some: gap(worst_step, _only(direction, some)))


def _bisect(indices: Array, error_of: Callable[[Array], float]) -> int:
    """Keep the half with the larger error until one index is left."""
    while len(indices) > 1:
        indices = max(np.array_split(indices, 2), key=error_of)
    return int(indices[0])


def _unit_vector(size: int, index: int) -> Array:
    vector = np.zeros(size)
    vector[index] = 1
    return vector


def _only(values: Array, indices: Array) -> Array:
    """`values`, with zeros everywhere but at these indices."""
    kept = np.zeros_like(values)
    kept[indices] = values[indices]
    return kept
