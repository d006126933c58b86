"""The squared error, and the handling of class numbers for `cross_entropy`."""

import numpy as np

from tinygrad_rnn.engine.details.messages import describe
from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops.elementwise import astype, maximum, where
from tinygrad_rnn.engine.ops.logic import require
from tinygrad_rnn.engine.ops.reductions import mean


def mse_loss(prediction: Value, target: Value) -> Value:
    """The mean of (prediction − target)².

    >>> tg.mse_loss(tg.Tensor([1.0, 2.0]), [1.0, 4.0]).item()
    2.0
    """
    if np.shape(prediction) != np.shape(target):
        raise ValueError(
            f"mse_loss of {describe(prediction)} and {describe(target)}: the shapes "
            f"{np.shape(prediction)} and {np.shape(target)} differ, and broadcasting would compare "
            "every prediction with every target. Reshape one of them."
        )
    error = np.subtract(prediction, target)
    return mean(error * error)


def check_targets(logits: Value, targets: Value, ignore_index: int | None) -> None:
    """There must be one class number for each row of logits."""
    if not hasattr(targets, "dtype"):
        targets = np.asarray(targets)
    if targets.dtype.kind not in "iu":
        raise TypeError(
            f"targets must be whole class numbers, not {targets.dtype}. Convert them with "
            "astype(int), or one-hot rows with argmax(axis=-1)"
        )
    if not logits.shape or targets.shape != logits.shape[:-1]:
        raise ValueError(f"classes go on the last axis, so targets must be {logits.shape[:-1]}")
    classes = logits.shape[-1]
    allowed = (targets >= 0) & (targets < classes)
    if ignore_index is not None:
        allowed = allowed | (targets == ignore_index)
    require(
        allowed,
        targets,
        message=f"class {{}} is outside 0 to {classes - 1}. To skip padding, pass ignore_index",
    )


def one_hot_targets(logits: Value, targets: Value, ignore_index: int | None) -> tuple[Value, Value]:
    """The targets as rows that are true at their class, and how many of the rows count."""
    column = np.reshape(targets, (*np.shape(targets), 1))
    one_hot = column == np.arange(logits.shape[-1])
    if ignore_index is None:
        return one_hot, np.size(targets) or 1
    counted = column != ignore_index
    count = astype(np.sum(counted), dtype=logits.dtype)
    return one_hot & counted, maximum(count, 1)


def without_ignored_rows(rows: Value, targets: Value, ignore_index: int | None) -> Value:
    """The rows, with zeros in those whose target is ignored."""
    if ignore_index is None:
        return rows
    return where(np.expand_dims(targets, -1) != ignore_index, rows, 0)
