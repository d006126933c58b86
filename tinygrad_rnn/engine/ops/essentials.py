"""The seven ops from which the first lessons build an RNN, an LSTM and a GRU.

Each op is a function of arrays, and its backward rules stand above it. In a rule, `g` is ∂L/∂y, the
gradient of the loss L with respect to the op's output `y`. The rule returns ∂L/∂x for an input `x`.

Rules call ops, such as this package's `sum`, so that they can be differentiated in their turn.
Addition is in `elementwise.py`. In the examples, `tg.grad(f)` is the derivative of `f`.
"""

from collections.abc import Iterable

import numpy as np

from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops.elementwise import BROADCAST
from tinygrad_rnn.engine.ops.losses import at_targets, check_targets, counted_rows, prediction_error
from tinygrad_rnn.engine.ops.products import outer, sum_of_outers
from tinygrad_rnn.engine.ops.reductions import Axis, log_softmax, shifted, sum
from tinygrad_rnn.engine.ops.shapes import along, checked_axis, swapaxes
from tinygrad_rnn.engine.primitive import primitive

# The first three treat each element by itself, so their rule is g times the slope. The sigmoid is
# y = eˣ / (1 + eˣ), and by the quotient rule its slope is eˣ / (1 + eˣ)² = y (1 − y).


@primitive(lambda g, y, x: g * y * (1 - y))
def sigmoid(x: Value) -> Value:
    """1 / (1 + e⁻ˣ), or equally eˣ / (1 + eˣ), which lies between 0 and 1.

    >>> tg.sigmoid(np.array([0.0, 800.0]))
    array([0.5, 1. ])
    """
    e = np.exp(np.minimum(x, 40.0))  # From 40 up the result rounds to 1, so eˣ need not overflow.
    return e / (1.0 + e)


@primitive(lambda g, y, x: g * (1 - y * y), needs_floats=True)
def tanh(x: Value) -> Value:
    """The hyperbolic tangent, which lies between −1 and 1.

    >>> tg.grad(tg.tanh)(0.0)
    array(1.)
    """
    return np.tanh(x)


@primitive(
    lambda g, y, a, b: g * b,
    lambda g, y, a, b: g * a,
    hint=f"{BROADCAST} For a matrix product use @.",
)
def hadamard(a: Value, b: Value) -> Value:
    """The elementwise product a ⊙ b, also written `a * b`.

    >>> tg.hadamard([1.0, 2.0], [3.0, 4.0])
    array([3., 8.])
    """
    return a * b


# Concatenation copies each element of a part to one place in y. The slope there is 1, and at every
# other place it is 0. So a part's gradient is the slice of g at the place where the part went.


def _concat_rule(g: Value, y: Value, *parts: Value, axis: int) -> list[Value]:
    gradients = []
    start = 0
    for part in parts:
        end = start + part.shape[axis]
        gradients.append(g[along(axis, g.ndim, slice(start, end))])  # Such as g[:, start:end].
        start = end
    return gradients


@primitive(_concat_rule, hint="All other axes must match; to join features, pass axis=-1.")
def _concat(*parts: Value, axis: int) -> Value:
    return np.concatenate(parts, axis=axis)


def concat(parts: Iterable[Value], axis: int = 0) -> Value:
    """Join a list of tensors along an axis that they have.

    >>> tg.concat([np.array([1.0, 2.0]), np.array([3.0])])
    array([1., 2., 3.])
    """
    return _concat(*parts, axis=checked_axis(axis, "concat"))


# The matrix product Y = A B has the elements Yᵢⱼ = Σₖ Aᵢₖ Bₖⱼ. The element Aᵢₖ appears in every
# element of row i of Y, with the slope Bₖⱼ. The element Bₖⱼ appears in every element of column j,
# with the slope Aᵢₖ. Adding over those paths, with G = ∂L/∂Y, gives
#
#     ∂L/∂Aᵢₖ = Σⱼ Gᵢⱼ Bₖⱼ      which is  ∂L/∂A = G Bᵀ
#     ∂L/∂Bₖⱼ = Σᵢ Aᵢₖ Gᵢⱼ      which is  ∂L/∂B = Aᵀ G
#
# The other cases are the same two formulas. A vector counts as a row on the left and as a column
# on the right: `v[:, None]` makes a column, and `v[None, :]` a row. An array of more than two axes
# is a batch of matrices. The reverse pass sums a gradient over a batch that its input lacks.


def _matmul_left_rule(g: Value, y: Value, a: Value, b: Value) -> Value:
    if b.ndim == 2:  # B is a matrix.
        return g @ b.T
    if b.ndim == 1 and a.ndim == 2:  # This is W @ x, and G Bᵀ is a column times a row.
        return outer(g, b)
    if b.ndim == 1:  # A is a vector or a batch, and B is a vector.
        return g[..., None] * b
    if a.ndim == 1:  # A is a vector, and B is a batch.
        return (b @ g[..., None])[..., 0]
    return g @ swapaxes(b, -1, -2)  # B is a batch.


def _matmul_right_rule(g: Value, y: Value, a: Value, b: Value) -> Value:
    if a.ndim == 2 and b.ndim <= 2:  # A is a matrix.
        return a.T @ g
    if b.ndim == 2:  # A is a vector or a batch, and B is a matrix.
        return sum_of_outers(a, g)
    if b.ndim == 1:  # A is a vector or a batch, and B is a vector.
        return g[..., None] * a
    if a.ndim == 1:  # A is a vector, and B is a batch.
        return a[:, None] * g[..., None, :]
    return swapaxes(a, -1, -2) @ g  # B is a batch.


@primitive(
    _matmul_left_rule,
    _matmul_right_rule,
    hint="The left side's last axis must match the right side's rows; one may need .T.",
)
def matmul(a: Value, b: Value) -> Value:
    """`a @ b` for vectors, matrices and batches of matrices.

    >>> tg.matmul([[1.0, 2.0], [3.0, 4.0]], [1.0, 1.0])
    array([3., 7.])
    """
    return a @ b


# Softmax is yᵢ = exp(xᵢ) / Σₖ exp(xₖ). The input xⱼ is in the numerator of yⱼ and in the
# denominator of every yᵢ. By the quotient rule, ∂yⱼ/∂xⱼ = yⱼ − yⱼ yⱼ, and ∂yᵢ/∂xⱼ = −yᵢ yⱼ for
# every other i. Adding over those paths gives
#
#     ∂L/∂xⱼ = gⱼ yⱼ − Σᵢ gᵢ yᵢ yⱼ = yⱼ (gⱼ − Σᵢ gᵢ yᵢ)


@primitive(lambda g, y, x, axis: y * (g - sum(g * y, axis=axis, keepdims=True)), needs_floats=True)
def softmax(x: Value, *, axis: Axis = -1) -> Value:
    """Scores as probabilities: eˣ / Σ eˣ.

    >>> tg.softmax(np.log([1.0, 3.0]))
    array([0.25, 0.75])
    """
    e = np.exp(shifted(x, axis))  # With the largest score moved to 0, no exponential overflows.
    return e / np.sum(e, axis=axis, keepdims=True)


# A classifier gives one raw score, or logit, to each possible answer, and the answers are numbered
# classes. For one row of logits x whose right class is t, the cross-entropy is
#
#     y = −log softmax(x)ₜ = log Σₖ exp(xₖ) − xₜ
#
# With respect to xⱼ, the first term has the slope exp(xⱼ) / Σₖ exp(xₖ), which is softmax(x)ⱼ. The
# slope of xₜ is 1 at j = t and 0 elsewhere, which is called the one-hot vector of t. So
#
#     ∂y/∂x = softmax(x) − one_hot(t)
#
# The op returns the mean over the rows, which divides each row's gradient by their count.


def _cross_entropy_rule(
    g: Value, y: Value, logits: Value, targets: Value, ignore_index: int | None
) -> Value:
    error = prediction_error(softmax(logits), targets, ignore_index)  # softmax(x) − one_hot(t)
    return g / counted_rows(logits, targets, ignore_index) * error


@primitive(_cross_entropy_rule, None, needs_floats=True)
def cross_entropy(logits: Value, targets: Value, *, ignore_index: int | None = None) -> Value:
    """The mean of −log softmax(logits)[target], with the classes on the last axis.

    Targets equal to `ignore_index`, such as padding, count for nothing.

    >>> print(f"{tg.cross_entropy(np.zeros((2, 4)), [0, 3]):.4f}")  # A blind guess costs log 4.
    1.3863
    """
    check_targets(logits, targets, ignore_index)
    losses = -at_targets(log_softmax(logits), targets, ignore_index)
    return np.sum(losses) / counted_rows(logits, targets, ignore_index)
