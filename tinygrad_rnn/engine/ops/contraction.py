"""`einsum`: any sum of products, written with a letter for each axis.

The forward function multiplies two operands at a time, with transposes and matrix products. That is
faster on large arrays than NumPy's own loop, and the compiler knows all of those parts.
"""

from itertools import combinations
from math import prod
from typing import Any, TypeAlias

import numpy as np

from tinygrad_rnn.engine.details.subscripts import axis_lengths, explicit_subscripts, terms_of
from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops.elementwise import astype, where
from tinygrad_rnn.engine.primitive import primitive

Factor: TypeAlias = tuple[str, Value]  # An operand, after the distinct letters of its axes.


def einsum(subscripts: str, *operands: Value, optimize: bool | str = True) -> Value:
    """Multiply the operands, and sum over each letter that the output lacks, as NumPy does.

    >>> tg.einsum("ij,j->i", [[1.0, 2.0], [3.0, 4.0]], [1.0, 1.0])
    array([3., 7.])

    In NumPy, `optimize` changes only the order of the products. Here the order is always greedy.
    """
    if not isinstance(subscripts, str):
        raise TypeError('einsum takes its subscripts first, as text: einsum("ij,j->i", W, x)')
    if optimize not in (True, False, "greedy", "optimal"):
        raise ValueError(f"einsum cannot follow optimize={optimize!r}. Leave `optimize` out.")
    subscripts = explicit_subscripts(subscripts, [np.ndim(x) for x in operands])
    if len(operands) == 1 and getattr(operands[0], "stands_for_array", False):
        # Under `tg.jit`, this gives a transpose or a diagonal as a view, as NumPy does.
        return _einsum.forward(*operands, subscripts=subscripts)
    return _einsum(*operands, subscripts=subscripts)


# The result is linear in each operand. So an operand's gradient is the same sum of products, in
# which that operand and the output have changed places: for A in "ij,jk->ik", it is "ik,jk->ij".


def _einsum_rule(g: Value, y: Value, *operands: Value, subscripts: str) -> list[Value]:
    terms, output = terms_of(subscripts)
    gradients = []
    for k, term in enumerate(terms):
        other_terms = ",".join([output, *terms[:k], *terms[k + 1 :]])
        letters = _among(term, other_terms)
        others = [*operands[:k], *operands[k + 1 :]]
        gradient = _einsum(g, *others, subscripts=f"{other_terms}->{letters}")
        gradients.append(_spread((letters, gradient), term, np.shape(operands[k])))
    return gradients


def _spread(gradient: Factor, term: str, shape: tuple[int, ...]) -> Value:
    """Repeat a gradient along the axes that only its operand has, and put it on any diagonal."""
    x = _aligned(gradient, term)
    full_shape = np.broadcast_shapes(np.shape(x), shape)
    if np.shape(x) != full_shape:
        x = np.broadcast_to(x, full_shape)
    for axis, letter in enumerate(term):
        first = term.index(letter)
        if axis != first:
            positions = np.indices(shape, sparse=True)
            x = where(positions[axis] == positions[first], x, 0)
    return x


@primitive(_einsum_rule)
def _einsum(*operands: Value, subscripts: str) -> Value:
    terms, output = terms_of(subscripts)
    lengths = axis_lengths(terms, [np.shape(x) for x in operands])
    dtype = np.result_type(*[getattr(x, "dtype", x) for x in operands])
    factors = [
        _as_factor(term, _in_dtype(x, dtype)) for term, x in zip(terms, operands, strict=True)
    ]
    while len(factors) > 1:
        factors = _with_one_pair_multiplied(factors, output, lengths)
    return _in_dtype(_aligned(_summed(factors[0], output), output), dtype)


def _in_dtype(x: Value, dtype: np.dtype[Any]) -> Value:
    if hasattr(x, "dtype") and x.dtype == dtype:
        return x
    return astype(x, dtype=dtype)


def _as_factor(term: str, x: Value) -> Factor:
    """Take the diagonal where a letter repeats, and drop the axes of length 1."""
    lengths = dict(zip(term, x.shape, strict=True))
    for letter, n in lengths.items():
        while term.count(letter) > 1:
            # With two of its axes moved to the end and merged, the diagonal is every (n + 1)th.
            pair = [term.index(letter), term.rindex(letter)]
            others = [axis for axis in range(len(term)) if axis not in pair]
            x = np.transpose(x, (*others, *pair))
            x = np.reshape(x, (*x.shape[:-2], n * n))[..., :: n + 1]
            term = "".join(term[axis] for axis in others) + letter
    letters = "".join(letter for letter in term if lengths[letter] != 1)
    return letters, np.reshape(x, [lengths[letter] for letter in letters])


def _with_one_pair_multiplied(
    factors: list[Factor], output: str, lengths: dict[str, int]
) -> list[Factor]:
    """Replace the two factors that have the smallest product by that product."""
    choices = []
    for i, j in combinations(range(len(factors)), 2):
        others = [factor for k, factor in enumerate(factors) if k not in (i, j)]
        needed = output + "".join(letters for letters, _ in others)
        kept = _among(factors[i][0] + factors[j][0], needed)
        choices.append((prod(lengths[letter] for letter in kept), i, j, kept, others))
    _, i, j, kept, others = min(choices)
    a = _summed(factors[i], kept + factors[j][0])
    b = _summed(factors[j], kept + factors[i][0])
    return [*others, _product(a, b, kept, lengths)]


def _product(a: Factor, b: Factor, kept: str, lengths: dict[str, int]) -> Factor:
    """The product of two factors, summed over the letters that they share and that are not kept."""
    rows, columns = _outside(a[0], b[0]), _outside(b[0], a[0])
    shared = _among(a[0], b[0])
    batch, inner = _among(shared, kept), _outside(shared, kept)
    if not (rows and inner and columns):  # Then the elementwise product takes no extra memory.
        letters = kept + inner
        return _summed((letters, _aligned(a, letters) * _aligned(b, letters)), kept)

    batch_shape = [lengths[letter] for letter in batch]
    m, k, n = (prod(lengths[letter] for letter in group) for group in (rows, inner, columns))
    left = np.reshape(_aligned(a, batch + rows + inner), [*batch_shape, m, k])
    right = np.reshape(_aligned(b, batch + inner + columns), [*batch_shape, k, n])
    letters = batch + rows + columns
    return letters, np.reshape(left @ right, [lengths[letter] for letter in letters])


def _summed(factor: Factor, kept: str) -> Factor:
    """The sum over every axis whose letter is not kept."""
    letters, x = factor
    axes = tuple(axis for axis, letter in enumerate(letters) if letter not in kept)
    if not axes:
        return factor
    return _among(letters, kept), np.sum(x, axis=axes)


def _aligned(factor: Factor, wanted: str) -> Value:
    """The axes in the order of `wanted`. A letter that is new, or repeated, gets the length 1."""
    letters, x = factor
    if letters == wanted:
        return x
    shape = [1] * len(wanted)
    for letter, length in zip(letters, np.shape(x), strict=True):
        shape[wanted.index(letter)] = length
    order = tuple(letters.index(letter) for letter in _among(wanted, letters))
    return np.reshape(np.transpose(x, order), shape)


def _among(letters: str, others: str) -> str:
    """Those of the letters that are in `others`, each once."""
    return "".join(letter for letter in dict.fromkeys(letters) if letter in others)


def _outside(letters: str, others: str) -> str:
    return "".join(letter for letter in letters if letter not in others)
