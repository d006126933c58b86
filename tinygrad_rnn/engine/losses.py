"""Losses: one number that says how wrong a prediction is."""

import numpy as np

from tinygrad_rnn.engine.graph import Value, describe
from tinygrad_rnn.engine.ops.elementwise import astype, maximum, where
from tinygrad_rnn.engine.ops.logic import require
from tinygrad_rnn.engine.ops.reductions import log_softmax, mean, softmax
from tinygrad_rnn.engine.primitive import primitive


def _one_hot(logits: Value, targets: Value, ignore_index: int | None) -> tuple[Value, Value, Value]:
    """The targets as one-hot rows, which of the rows count, and how many do."""
    column = np.reshape(targets, (*np.shape(targets), 1))
    one_hot = column == np.arange(logits.shape[-1])
    if ignore_index is None:
        return one_hot, True, np.size(targets) or 1
    counted = column != ignore_index
    count = astype(np.sum(counted), dtype=np.result_type(logits.dtype, np.float32))
    return one_hot & counted, counted, maximum(count, 1)


def _cross_entropy_rule(
    g: Value, y: Value, logits: Value, targets: Value, ignore_index: int | None
) -> Value:
    one_hot, counted, count = _one_hot(logits, targets, ignore_index)
    error = softmax(logits) - one_hot
    return g / count * (error if counted is True else where(counted, error, 0))


@primitive(_cross_entropy_rule, None)
def cross_entropy(logits: Value, targets: Value, *, ignore_index: int | None = None) -> Value:
    """The mean of −log softmax(logits)[target], with the classes on the last axis.

    Targets equal to `ignore_index`, such as padding, count for nothing.
    """
    targets = targets if hasattr(targets, "dtype") else np.asarray(targets)
    if targets.dtype.kind not in "iu":
        raise TypeError(
            f"targets must be whole class numbers, not {targets.dtype}. Convert them with "
            "astype(int), or one-hot rows with argmax(axis=-1)"
        )
    if not logits.shape or targets.shape != logits.shape[:-1]:
        raise ValueError(f"classes go on the last axis, so targets must be {logits.shape[:-1]}")
    classes = logits.shape[-1]
    known = (targets >= 0) & (targets < classes)
    require(
        known if ignore_index is None else known | (targets == ignore_index),
        targets,
        message=f"class {{}} is outside 0 to {classes - 1}. To skip padding, pass ignore_index",
    )
    one_hot, _, count = _one_hot(logits, targets, ignore_index)
    # `where` and not a product: a logit of −∞ on another class would give 0 · ∞.
    return np.sum(where(one_hot, -log_softmax(logits), 0)) / count


def mse_loss(prediction: Value, target: Value) -> Value:
    """The mean of (prediction − target)²."""
    if np.shape(prediction) != np.shape(target):
        raise ValueError(
            f"mse_loss of {describe(prediction)} and {describe(target)}: the shapes "
            f"{np.shape(prediction)} and {np.shape(target)} differ, and broadcasting would compare "
            "every prediction with every target. Reshape one of them."
        )
    error = np.subtract(prediction, target)
    return mean(error * error)
