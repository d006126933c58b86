"""Matrix products. For y = A B the rules are ∂A = g Bᵀ and ∂B = Aᵀ g; the rest is shapes."""

from math import prod

from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops.shapes import swapaxes
from tinygrad_rnn.engine.primitive import primitive


@primitive(lambda g, y, a, b: g @ b, lambda g, y, a, b: a @ g)
def outer(a: Value, b: Value) -> Value:
    """The matrix a bᵀ of two vectors."""
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError("both must be vectors; flatten them with reshape(-1)")
    return a[:, None] * b


def _times(a: Value, matrix: Value) -> Value:
    return a.dot(matrix) if a.ndim in (1, 2) else a @ matrix  # the same; dot starts faster


def _sum_of_outers(a: Value, b: Value) -> Value:
    """Σ a bᵀ over a batch: the gradient of a matrix that the whole batch shares."""
    if a.ndim == 1:
        return outer(a, b)
    if a.ndim > 2:
        rows = prod(a.shape[:-1])
        a, b = a.reshape(rows, a.shape[-1]), b.reshape(rows, b.shape[-1])
    return a.T.dot(b)


def _matmul_left_rule(g: Value, y: Value, a: Value, b: Value) -> Value:
    if b.ndim == 1:
        return outer(g, b) if a.ndim == 2 else g[..., None] * b
    if b.ndim == 2:
        return g @ b.T
    return (b @ g[..., None])[..., 0] if a.ndim == 1 else g @ swapaxes(b, -1, -2)


def _matmul_right_rule(g: Value, y: Value, a: Value, b: Value) -> Value:
    if b.ndim == 1:
        return a.T @ g if a.ndim == 2 else g[..., None] * a
    if b.ndim == 2:
        return _sum_of_outers(a, g)
    return a[:, None] * g[..., None, :] if a.ndim == 1 else swapaxes(a, -1, -2) @ g


@primitive(
    _matmul_left_rule,
    _matmul_right_rule,
    hint="The left side's last axis must match the right side's rows; one may need .T.",
)
def matmul(a: Value, b: Value) -> Value:
    """`a @ b` for vectors, matrices and batches of matrices."""
    return a @ b


@primitive(
    lambda g, y, x, W, b: _times(g, W),
    lambda g, y, x, W, b: _sum_of_outers(g, x),
    lambda g, y, x, W, b: g,
    hint="For x (..., inputs), W must be (outputs, inputs) and b (outputs,).",
)
def linear(x: Value, W: Value, b: Value = None) -> Value:
    """W x + b for each vector on the last axis of `x`: one node instead of three."""
    if W.ndim != 2:
        raise ValueError("W is not a matrix")
    product = _times(x, W.T)
    y = product if b is None else product + b
    if y.shape != product.shape:
        raise ValueError("b would change the shape of the result")
    return y
